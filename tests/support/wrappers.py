"""The compiler wrappers of one variant, without a build around them."""

import subprocess

from wheelset.pipeline.release import prepare
from wheelset.steps.building import host_builder, notes, toolchain
from wheelset.system import files, host
from wheelset.workspace.recipe import Recipe


class Wrapped:
    """Runs shell commands in a private copy of `sources`, as a level's build would."""

    def __init__(self, directory, sources, level="x86-64-v3", config=""):
        table = f'[tool.wheelset]\ncpu = ["{level}"]\n{config}'
        for name, text in (sources | {"pyproject.toml": table}).items():
            files.write(directory / name, text.encode())
        workspace = prepare(directory)
        (platform,) = workspace.plan.platforms.values()
        self._recipe = Recipe.of(workspace, platform, platform.variants[level])
        self._work = workspace.work
        self.root = workspace.source.copy_to(self._work.source_copy)
        files.empty_directory(notes.directory(self._work.shared))
        tools = toolchain.find(self._recipe)
        self._env = host_builder.build_environment(
            self._recipe, tools, host.search_path(), self._work
        )

    def run(self, command):
        return _shell(command, self.root, self._env)

    def ordinary(self, command):
        return _shell(command, self.root, None)

    @property
    def notes(self):
        return notes.Notes.read(self._recipe, self._work)


def _shell(command, cwd, env):
    result = subprocess.run(command, shell=True, cwd=cwd, env=env, capture_output=True, text=True)
    assert not result.returncode, result.stderr
    return result.stdout
