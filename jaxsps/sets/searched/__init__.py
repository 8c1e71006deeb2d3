"""Sets that are known only through their ranks, and so are searched."""
