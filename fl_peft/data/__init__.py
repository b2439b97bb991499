"""From recordings on disk to batches of cached features."""
