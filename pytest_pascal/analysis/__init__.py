"""Pure functions from traces and runs to estimates and verdicts."""
