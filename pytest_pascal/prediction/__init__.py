"""From a bound to a time: what the replay took to be free is charged at the prices of a large machine."""
