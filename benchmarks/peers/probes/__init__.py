"""One program for each toolkit. It runs in that toolkit's environment, trains briefly and writes a timing."""
