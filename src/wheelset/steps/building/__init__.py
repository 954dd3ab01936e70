"""The build step: one ordinary wheel per variant, through the project's own backend."""
