"""`lobesctl launch`: finding a model on the mesh, telling a coding agent of it, and running that agent."""
