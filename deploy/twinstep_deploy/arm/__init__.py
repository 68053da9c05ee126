"""Arms, driven by policies that see, read an instruction and answer in chunks."""
