"""What people look at: videos and reports."""
