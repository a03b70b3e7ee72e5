"""Execution of queued simulated trials on local workers or a Ray cluster."""
