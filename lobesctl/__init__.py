"""The planner, and the commands that an operator runs."""
