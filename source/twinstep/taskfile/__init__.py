"""A tabletop task as data: its JSON file, what it means, and the steps that follow from it."""
