"""What each step hands on. Most of it is serialised into `release.json`."""
