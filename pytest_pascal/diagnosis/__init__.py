"""Why efficiency is lost: facts, the rules that derive more of them, and findings."""
