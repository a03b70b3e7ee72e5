"""The hardware's protocols, served from the simulator."""
