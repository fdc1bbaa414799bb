"""Listening, and all that a request meets before it is routed."""
