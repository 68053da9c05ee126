"""Finds a demonstrator for a task from a JSON file, and checks such a task in simulation.

The three ways are those of AnyTask (arXiv 2512.17853), with the true state in place of its vision judge.
"""
