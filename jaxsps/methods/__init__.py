"""From a model to a region: one file a method."""
