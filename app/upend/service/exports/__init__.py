"""File exports of trajectories and success tables."""
