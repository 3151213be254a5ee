"""pr-bayes, our policy for a static link."""
