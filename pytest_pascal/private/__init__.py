"""Private runs: each starts from the files as they were, and what it writes is thrown away."""
