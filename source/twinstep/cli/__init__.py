"""Thin commands over the library. Each imports torch only when it runs, so that help is quick."""
