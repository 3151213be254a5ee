"""File formats, whatever they hold."""
