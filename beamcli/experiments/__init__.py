"""From flags or a config to finished runs: expanding, planning, estimating and executing."""
