"""Running a policy on a real radio."""
