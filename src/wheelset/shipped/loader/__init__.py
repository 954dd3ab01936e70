"""wheelset's loader: picks the best build of a package that this machine can run.

A copy of this package is in each released wheel. It runs inside other people's imports, so it
uses only the standard library, and on the way to a choice only modules that are cheap to import.
Even `__future__` would add a tenth to the CPU choice, so its modules quote their annotations.

SPDX-License-Identifier: MIT
"""
