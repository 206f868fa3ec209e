"""From a run that was cut short to a whole one."""
