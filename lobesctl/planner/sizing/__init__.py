"""What a model needs, and how the lanes of a host share its memory."""
