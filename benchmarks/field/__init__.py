"""The yardstick: pytest-pascal on public programs, against plain full runs of them.

`python -m benchmarks field --help` says how to run it. The plugin is driven as a user would drive it, through
pytest and the public `Result`, so the same table can be taken for any version.
"""
