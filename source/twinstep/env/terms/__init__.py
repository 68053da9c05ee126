"""The terms that tasks are made of. Set a term's options with `functools.partial`."""
