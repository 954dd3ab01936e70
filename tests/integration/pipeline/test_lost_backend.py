"""A release keeps the GPU backends of the ordinary wheel."""

import pytest

from support import projects, user

pytestmark = [pytest.mark.compiler, user.needs_linux, user.needs_x86]

OPENS_DRIVER = (
    '#ifndef NO_GPU\nvoid *dlopen(const char *, int); dlopen("libvulkan.so.1", 1);\n#endif'
)
CONFIG = 'cpu = ["x86-64"]\nvariants.x86-64.flags = ["-DNO_GPU"]\n'


def test_a_backend_is_lost_only_if_the_config_says_so(tmp_path):
    project = projects.make(tmp_path, "ctypes", config=CONFIG, plant=OPENS_DRIVER)
    said = user.release(project, code=2).stderr
    assert 'the ordinary wheel has vulkan, which its users would lose. Add ["vulkan"]' in said
    config = f'{CONFIG}drop-gpu = ["vulkan"]'
    user.merge(projects.make(tmp_path, "ctypes", config=config, plant=OPENS_DRIVER))
