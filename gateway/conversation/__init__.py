"""A realtime session that answers. It is a client of its own gateway, so each role may be on any host."""
