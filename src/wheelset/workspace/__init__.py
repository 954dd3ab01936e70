"""What the steps work on: the source, its private copy, toolchains and earlier steps' results."""
