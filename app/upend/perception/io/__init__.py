"""Decoding of depth, camera and mesh files, and rendering of preview images."""
