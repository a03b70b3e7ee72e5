"""Rotations, convex hulls and the convex parts of a shape."""
