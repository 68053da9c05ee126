"""Rebuilds a tabletop from a video, photos, a COLMAP model or a scanned mesh."""
