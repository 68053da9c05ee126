"""Learners. They know an environment only through `protocol`."""
