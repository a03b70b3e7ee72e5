"""The tasks and their rules, shared by simulation, training and hardware. No physics engine is imported."""
