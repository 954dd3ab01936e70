import os
import subprocess

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_settings(tmp_path_factory):
    """Keep the developer's overrides out of the tests, and the tests out of their cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WHEELSET_")]:
            patch.delenv(name)
        patch.setenv("WHEELSET_CACHE", str(tmp_path_factory.mktemp("loader-cache")))
        yield


@pytest.fixture(autouse=True)
def _unit_tests_start_no_process(request, monkeypatch):
    if request.path.parent.name == "unit":

        def refuse(self, arguments, *_, **__):
            pytest.fail(f"a unit test started a process: {arguments}")

        monkeypatch.setattr(subprocess.Popen, "__init__", refuse)
