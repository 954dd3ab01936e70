"""The `wheelset` command."""
