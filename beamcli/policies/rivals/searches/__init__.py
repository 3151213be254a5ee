"""Rivals that search the arms by a fixed procedure."""
