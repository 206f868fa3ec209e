"""Decides what to run next, until the verdict is clear. Both fronts drive it."""
