"""Each scenario runs with `--engine ncu` and `--engine auto`, on the stand-ins and on a real GPU."""

import pytest


@pytest.fixture(params=["ncu", "auto"])
def engine(request):
    return request.param


@pytest.fixture
def gpu(gpu, engine):
    gpu.engine = engine
    return gpu


@pytest.fixture(params=["standin", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request, engine):
    """Real hardware runs the same scenario, which keeps the stand-ins honest."""
    with_cupti = (request.param, engine) == ("standin", "auto")
    machine = request.getfixturevalue("both_engines" if with_cupti else request.param)
    machine.engine = engine
    return machine
