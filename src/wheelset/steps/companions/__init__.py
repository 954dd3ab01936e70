"""The files that lead installers to the right backend: placeholders, selector, variant wheels."""
