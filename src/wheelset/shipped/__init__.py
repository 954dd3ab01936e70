"""Code that runs in other Pythons, from 3.9, with the standard library alone."""
