"""Emulated arms, force sensors and grippers, each on its own wire protocol."""
