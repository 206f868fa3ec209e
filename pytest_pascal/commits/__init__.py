"""Gets another commit: its files, its packages, its kernels and the data that it needs."""
