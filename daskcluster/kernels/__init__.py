"""NumPy arrays in, NumPy arrays out: serial Numba code that releases the GIL."""
