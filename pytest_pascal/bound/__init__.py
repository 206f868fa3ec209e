"""From a run on one CPU to what many cores could do."""
