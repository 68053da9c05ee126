"""Adapting an arm's policy, after TwinRL."""
