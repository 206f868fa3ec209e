"""What is measured: compiled sources, commands and Python callables, and how they are started."""
