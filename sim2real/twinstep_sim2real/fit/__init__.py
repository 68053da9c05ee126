"""Fits a robot's dynamics to its logs."""
