"""The files that make PyInstaller bundle every variant, with no option from the app's author."""

import configparser
import io

from wheelset.steps.merge.builds import Build


def files(baseline: Build, loader: str, has_backends: bool) -> dict[str, bytes]:
    directory = f"{loader}/hooks"
    entry_points = f"{baseline.dist_info}/entry_points.txt"
    own = baseline.paths[entry_points].read_text("utf-8") if entry_points in baseline.paths else ""
    result = {
        entry_points: _with_hook(own, f"{loader}.pyinstaller:hook_directories"),
        f"{directory}/hook-{loader}.py": (
            f"from {loader}.pyinstaller import MANIFEST, collect, distribution\n\n"
            'datas, hiddenimports = collect(distribution(MANIFEST["name"]))\n'
        ),
    }
    if has_backends:
        result[f"{directory}/hook-{loader}.py"] = (
            f"from {loader}.gpu.pyinstaller import collect\n\ndatas, hiddenimports = collect()\n"
        )
        # The app itself has to serve as the child that probes a GPU.
        result[f"{directory}/rthooks.dat"] = repr({loader: [f"start{loader}.py"]})
        result[f"{directory}/rthooks/start{loader}.py"] = f"import {loader}.gpu.frozen\n"
    return {name: text.encode() for name, text in result.items()}


class _EntryPoints(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr  # the names are case-sensitive


def _with_hook(entry_points: str, target: str) -> str:
    """A distribution can have only one such entry, so ours passes on the project's own."""
    parser = _EntryPoints(delimiters=("=",), interpolation=None)
    parser.read_string(entry_points)
    theirs = parser.get("pyinstaller40", "hook-dirs", fallback=None)
    passed_on = {f"hook-dirs-{target.partition('.')[0]}": theirs} if theirs else {}
    parser.read_dict({"pyinstaller40": {"hook-dirs": target, **passed_on}})
    text = io.StringIO()
    parser.write(text)
    return text.getvalue()
