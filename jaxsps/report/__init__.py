"""Reports: checks of a model, scans of its structure, and how they read."""
