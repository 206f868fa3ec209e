"""From runs to evidence, and from evidence to decisions."""
