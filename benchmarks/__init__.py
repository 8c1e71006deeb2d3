"""jaxsps beside what an expert would write without it. Run `python -m benchmarks`."""
