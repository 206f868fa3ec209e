"""Cuts runs short, and estimates what was left out."""
