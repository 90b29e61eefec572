"""Each metric once: its names, its exact function and how it is bounded."""
