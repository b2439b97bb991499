"""Frozen backbones, the methods that tune them, and the classifier on top."""
