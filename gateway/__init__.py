"""The gateway: one OpenAI-compatible address for every role of the mesh."""

__version__ = "0.1.0"
