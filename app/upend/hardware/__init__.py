"""Drivers for a real cell, and the limits that keep it safe."""
