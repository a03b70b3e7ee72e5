"""Ablations and figures that reproduce the paper's results."""
