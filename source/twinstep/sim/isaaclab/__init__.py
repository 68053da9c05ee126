"""Isaac Lab, which lives in an environment of its own. Import these modules only through `backends`."""
