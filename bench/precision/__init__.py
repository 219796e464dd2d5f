"""The speed and the cost in accuracy of low precision."""
