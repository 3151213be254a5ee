"""Digests of whatever can change a number, and records of what a model was trained on."""
