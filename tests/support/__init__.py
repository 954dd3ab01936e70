"""Shared by the tests: sample projects, and running things as a user would."""
