"""A reader per input format."""
