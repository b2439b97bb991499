"""What a run leaves behind: its folder, scores and W&B log."""
