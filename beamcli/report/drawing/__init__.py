"""How figures look. Nothing here knows of runs: it draws the numbers that it is given."""
