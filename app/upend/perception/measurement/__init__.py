"""Size, frame and height map of one segmented object."""
