"""Confidence sets: the interface, and its two families."""
