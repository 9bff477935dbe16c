"""The Numba backend, for functions that compile but do not trace."""
