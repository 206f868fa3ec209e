"""From the stack samples of a profile run to where its threads spent their time."""
