"""Programs that time themselves: what they print, and which part of the run that is the time of."""
