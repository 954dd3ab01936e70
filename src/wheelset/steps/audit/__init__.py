"""The static gate: what the binaries in a wheel need, found without running them."""
