"""Files that outlive a run: PaScal JSON, records, and the git history they belong to."""
