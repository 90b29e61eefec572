"""The experiments of the STNNfr paper: its simulation, its figures and its DARWIN application."""
