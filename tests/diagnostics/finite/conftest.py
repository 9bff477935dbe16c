import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def limit_blas_threads():
    """On a busy machine, BLAS threads spend far longer waiting for each other than working."""
    with threadpool_limits(1):
        yield
