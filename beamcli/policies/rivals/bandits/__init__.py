"""General bandit policies."""
