"""The KD-tree, for rows with few dimensions."""
