"""The steps of a release. None imports another; they pass on files and `formats.results`."""
