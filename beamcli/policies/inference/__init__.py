"""Estimates that several policies share."""
