"""The gateway: one OpenAI-compatible door to every role of the mesh."""

__version__ = "0.1.0"
