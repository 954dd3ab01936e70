"""What runs beside the compiler, on this machine or in cibuildwheel's container.

`prepare` sets a build up, `compiler` and `rustc` stand in front of the compilers, and `rpaths` goes
before auditwheel. Both builders use these, so what builds with one builds with the other.
"""
