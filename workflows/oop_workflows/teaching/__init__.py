"""Teaching a head the user's objects, for `oop fit` and `oop train`. It takes NumPy alone."""
