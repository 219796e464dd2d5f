"""Every OpInfo operator, at a usual size and at ten times it, in time and memory beside eager."""
