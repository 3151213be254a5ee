"""pr-site, our policy for a station that learns its site."""
