"""Submission, retrieval and cancellation of trials and evaluations."""
