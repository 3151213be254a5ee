"""The settings of the commands. Each is a flag, a config key and a Python keyword."""
