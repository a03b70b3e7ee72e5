"""The simulated cell, on MuJoCo."""
