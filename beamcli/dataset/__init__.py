"""The cache of links: writing it, reading it, and using it as a training set."""
