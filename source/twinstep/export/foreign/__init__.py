"""Importing other toolkits' walking policies."""
