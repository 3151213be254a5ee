"""pr-probe, our policy for finding the best beam with few probes."""
