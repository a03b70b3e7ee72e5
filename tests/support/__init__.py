"""Helpers that tests in several directories share."""
