"""Measures pytest-pascal against its targets: `python -m benchmarks [NAME...]`. Run nothing else
meanwhile."""
