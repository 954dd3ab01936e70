"""Install the final wheels with pip, and run them on each target."""
