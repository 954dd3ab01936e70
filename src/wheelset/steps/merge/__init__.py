"""The merge step. A variant is the files that differ from the baseline build."""
