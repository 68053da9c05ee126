"""Adapting a policy to the real robot, with the twin's help."""
