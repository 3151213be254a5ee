"""Any policy, driven a report at a time by someone with a radio."""
