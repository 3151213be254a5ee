"""Other people's policies, by family."""
