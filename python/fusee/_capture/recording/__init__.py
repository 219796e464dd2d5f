"""Runs code on stand-ins for its tensors, and records the ATen calls that it makes."""
