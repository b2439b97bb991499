"""Thin commands. Heavy libraries are imported late, so that --help and errors come fast."""
