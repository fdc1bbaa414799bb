"""The config folder, and the table that is built from it."""
