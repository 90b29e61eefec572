"""Configuration of Numba's compiler and cache."""
