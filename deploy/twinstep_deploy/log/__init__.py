"""The flight log. See docs/flight-log.md."""
