"""Whole jobs: training into a run folder, and judging, filming and exporting what comes of it."""
