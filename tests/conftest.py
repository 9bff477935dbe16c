import os
from pathlib import Path

from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

os.environ["NUMBA_CACHE_DIR"] = str(ROOT / ".numba_cache")
os.environ["MPLBACKEND"] = "Agg"
os.environ["PYTENSOR_FLAGS"] = (
    "mode=FAST_COMPILE,cxx="  # its Python back end spares seconds of compiling for each model
)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::mcmc.ConvergenceWarning")
