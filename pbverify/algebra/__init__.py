"""Exact rational functions, with their signs, ranges and cases. Nothing here imports JAX."""
