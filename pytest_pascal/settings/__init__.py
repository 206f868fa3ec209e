"""Settings. Every pytest run imports them: keep them light."""
