"""The `pytest-pascal` command."""
