"""Measurements of speed and memory, behind `twinstep bench`."""
