"""Makes the runs of a capture, and builds a compiled model from their traces."""
