"""Code that runs in the wheel's Python, on the target: standard library only, Python 3.9+.

It is copied into the test environment with the loader, under the name `_wheelset_verify`.
`protocol` defines what it is told and what it answers.
"""
