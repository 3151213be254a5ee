"""The tasks, one per file. Each defines the arms' true RSRP at each step, and the scores."""
