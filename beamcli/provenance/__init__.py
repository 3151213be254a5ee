"""Digests of whatever can change a number. They key compiled code and stored runs."""
