"""Carrying Flower messages between machines: keys, the TLS front, and the daemons."""
