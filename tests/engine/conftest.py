import pytest


@pytest.fixture(params=["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def engine(request):
    return request.param
