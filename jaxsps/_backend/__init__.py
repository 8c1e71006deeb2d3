"""Precision, padding, batching and linear algebra, and every tuned or device-specific kernel."""
