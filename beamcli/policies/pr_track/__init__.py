"""pr-track, our policy for a moving user."""
