"""Running a program once on this machine, and reading what it recorded."""
