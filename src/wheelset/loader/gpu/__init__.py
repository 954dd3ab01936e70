"""Choosing a GPU backend.

`drivers` sees what is installed, `probe` asks it through `children`, and `rules` ranks the answers.
None of these needs a manifest. `selection` joins them with `proof` and `cache` for one release.
"""
