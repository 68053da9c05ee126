"""The built-in tasks, registered through entry points exactly as an outside package would be."""
