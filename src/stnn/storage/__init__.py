"""Files: atomic writes, and the container that holds a saved index."""
