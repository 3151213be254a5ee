"""pr-probe: a posterior over channels that picks each probe for the final choice."""
