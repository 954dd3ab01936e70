"""Reading and writing files: wheels, binaries, the manifest and `release.json`."""
