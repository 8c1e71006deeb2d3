"""The shape of a region: ellipsoids, intervals, emptiness, lines and samples."""
