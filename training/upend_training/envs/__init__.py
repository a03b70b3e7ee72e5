"""Training environments, object sets and curricula."""
