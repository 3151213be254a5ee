"""Kept only until the tests' set-up names `figure`."""

_MOST_CORES = 1
