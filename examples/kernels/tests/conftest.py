"""Unless a test asks for `fallback`, it runs on the best backend alone, so no fault is hidden."""

import numpy as np
import pytest
import wheelset_kernels as kernels


@pytest.fixture(autouse=True)
def _best_backend_only(request):
    if "fallback" in request.fixturenames:
        yield
    else:
        with kernels.only(kernels.backends()[0]):
            yield


@pytest.fixture
def fallback():
    """Let calls pass from one backend to the next, as they do for users."""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_report_header():
    return f"wheelset_kernels: {kernels.INSTRUCTION_SET}, backends {kernels.backends()}"
