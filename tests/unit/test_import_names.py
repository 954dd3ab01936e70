"""The import name that `init` and `develop` find in each layout of a project."""

import pytest

from wheelset.cli.init import import_names
from wheelset.planning import project
from wheelset.system import files

EXTEND = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
MATURIN = '[build-system]\nbuild-backend = "maturin"\n'


@pytest.mark.parametrize(
    ("name", "tree", "expected"),
    [
        ("python-stretch", {"src/stretch/__init__.py": "", "tests/__init__.py": ""}, "stretch"),
        ("acme-fast", {"acme/fast/__init__.py": ""}, "acme.fast"),
        ("other", {"src/acme/fast/__init__.py": ""}, "acme.fast"),
        ("other", {"acme/__init__.py": EXTEND, "acme/a/__init__.py": "import acme.a.b"}, "acme.a"),
        ("fast", {"wrappers/cpython/fast/__init__.py": ""}, "fast"),
        ("PyFast", {"module.cpp": "NB_MODULE(fast_ext, m) {}"}, "fast_ext"),
        ("x", {"setup.py": "setup(ext_modules=[Extension('ns.fast', [])])"}, "ns.fast"),
        ("x", {"setup.py": "Extension('_fast', [])", "lib/fast/__init__.py": ""}, "fast"),
        ("x", {"setup.py": "Extension('fast._c', [])", "fast/__init__.py": ""}, "fast"),
        ("x", {"pyproject.toml": MATURIN, "Cargo.toml": '[lib]\nname = "rusty"'}, "rusty"),
        ("tool", {"tool.c": "int main(void) {}"}, None),
    ],
)
def test_the_import_name(tmp_path, name, tree, expected):
    tree = tree | {"pyproject.toml": f'{tree.get("pyproject.toml", "")}[project]\nname = "{name}"'}
    for path, text in tree.items():
        files.write(tmp_path / path, text.encode())
    assert import_names.main(project.load(tmp_path), sorted(tree)) == expected


def test_an_in_tree_backend_is_known_by_the_one_that_it_wraps(tmp_path):
    table = 'requires = ["Meson_Python>=0.18"]\nbuild-backend = "own"\nbackend-path = ["."]'
    (tmp_path / "pyproject.toml").write_text(f"[build-system]\n{table}")
    assert project.load(tmp_path).build_backend == "mesonpy"
