"""Cheap lower bounds on distance, and the quantization, projection and clustering that they use."""
