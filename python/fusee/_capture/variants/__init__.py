"""The runs of a model that a compiled model needs: one for each path that a call may take."""
