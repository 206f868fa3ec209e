"""Put on PYTHONPATH in a profile run, so that every Python process starts the watcher."""
