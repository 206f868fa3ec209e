"""Pools of real runs, from which tests are drawn and put to today's engine and to the first release's."""
