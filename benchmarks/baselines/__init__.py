"""The same computations in NumPy, SciPy, Numba and CVXPY. None of them imports jaxsps."""
