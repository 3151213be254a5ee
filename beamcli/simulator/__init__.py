"""The simulator: the tasks, the receiver, the episode loop and the scores."""
