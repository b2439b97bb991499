"""The Flower apps and strategy, and the two ways to run them."""
