"""Votes, means and scores from the neighbors that an `Index` finds."""
