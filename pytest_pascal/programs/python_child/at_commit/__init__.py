"""Put on PYTHONPATH at another commit, so that every Python process there starts with sitecustomize.py."""
