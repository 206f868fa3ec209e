"""Runs the engine inside batch jobs."""
