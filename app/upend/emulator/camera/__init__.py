"""The emulated cell's camera: colour and depth drawn from the simulator's state, served on loopback."""
