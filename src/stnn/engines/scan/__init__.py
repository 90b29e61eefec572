"""The screened scan and its screens."""
