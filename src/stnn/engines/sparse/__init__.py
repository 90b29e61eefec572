"""The engine for sparse rows: an inverted index prunes rows, and the metric's exact function verifies the rest."""
