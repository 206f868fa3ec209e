"""Runs inside the measured Python process."""
