"""Home of the digital twin: scene reconstruction, dynamics fitting, adaptation. It has no API yet."""
