"""Object registration, cell captures and cached features."""
