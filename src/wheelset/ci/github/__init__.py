"""The workflow as GitHub Actions reads it."""
