"""A failure that reaches the operator as a message."""


class StepFailed(Exception):
    """Says what went wrong on this host, and what to do."""
