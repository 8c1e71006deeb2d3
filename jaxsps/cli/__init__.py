"""The command line, and the reading of data files."""
