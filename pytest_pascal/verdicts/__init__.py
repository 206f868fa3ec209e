"""Decisions, and the words for them."""
