"""Reinforcement learning algorithms and their networks."""
