"""The dynamic gate: install the final wheels with pip and run them on each target."""
