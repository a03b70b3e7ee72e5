"""Offline training of the bundle that Upend serves."""
