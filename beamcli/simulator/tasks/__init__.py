"""A file per task: what each arm pays at each step, and how episodes are scored."""
