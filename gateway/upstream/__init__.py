"""Lanes and peers: dialling them, relaying their replies, and knowing their health."""
