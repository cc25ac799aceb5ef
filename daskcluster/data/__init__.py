"""Reading rows, running passes over them and writing labels. Knows nothing of clustering."""
