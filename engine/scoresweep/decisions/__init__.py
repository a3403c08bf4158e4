"""From counts to decisions: the search for a threshold, its guarantee, and stored policies."""
