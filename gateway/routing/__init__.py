"""Which lane or peer answers a request."""
