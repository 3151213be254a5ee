"""The baselines, by family."""
