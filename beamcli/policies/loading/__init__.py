"""Turns the text of --algo into a policy that is ready to run."""
