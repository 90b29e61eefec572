"""`Index` and `search`: the one front door."""

from stnn.index.api import Index, search

__all__ = ["Index", "search"]
