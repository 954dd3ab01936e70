"""The GitHub Actions release workflow, and the nox sessions that only its jobs need."""
