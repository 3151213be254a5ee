"""From the text of --algo to a built policy."""
