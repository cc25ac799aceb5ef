"""Clustering algorithms as short loops over passes. Knows nothing of formats or schedulers."""
