"""Writing results to files, pipes and terminals."""
