"""The bundle of trained networks, and the policies that run on it."""
