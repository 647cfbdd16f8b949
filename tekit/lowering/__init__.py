"""From a schedule to a program. `passes` is the table of contents."""
