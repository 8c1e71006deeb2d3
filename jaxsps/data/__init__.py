"""Records as users have them, in files, frames and arrays, turned into checked signals."""
