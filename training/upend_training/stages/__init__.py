"""Training stages, each of which writes networks into a bundle."""
