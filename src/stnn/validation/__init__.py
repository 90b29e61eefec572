"""Every check of user input."""
