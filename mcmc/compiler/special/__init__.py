"""Scalar special functions, which both the frontend (as ufuncs) and the generated code call."""
