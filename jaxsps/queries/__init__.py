"""The questions that a region answers."""
