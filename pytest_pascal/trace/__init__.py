"""One run's events: reading them, regions, idle time and the replay."""
