"""Decoding machine code, with one module for each architecture."""
