"""Segmentation of a depth image into table, walls and objects."""
