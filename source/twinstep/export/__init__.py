"""Writing policy files."""
