"""Secure aggregation, as functions of arrays and bytes. See docs/threat-model.md."""
