"""Turns a maker's URDF or MJCF into a description. It goes by geometry, and knows no robot by name."""
