"""STNNfr as published: a stochastic k-nearest-neighbor search with a fixed radius."""

from stnn.stnnfr.geometry import radius

__all__ = ["radius"]
