"""All that stands between a cache and a stored number: tasks, receiver, loop and scores."""
