"""The sampling calls that are compared: each uses two cores and keeps 10,000 draws in total.

Libraries are imported on first use, so a process that times one library never imports the other.
"""

from collections.abc import Callable
from typing import Any

CORES = 2
TOTAL_DRAWS = 10_000
MCMC_DEFAULT_CHAINS = 16
NUTPIE_CHAINS = 4

NUMPY = "mcmc, NumPy model"
PYMC = "mcmc, PyMC model"
NUTPIE = "nutpie"

NUTPIE_INITIAL_POINTS = {"lynx": {"theta": [0.55, 0.028, 0.8, 0.024], "z_init": [34.0, 6.0], "sigma": [0.25, 0.25]}}
"""For posteriors where nutpie's default initialisation leaves chains in a minor mode, which would favour mcmc."""

Runner = Callable[[int], Any]
"""Takes a seed and returns an ArviZ result."""


def make_runner(sampler: str, name: str) -> Runner:
    """Build the posterior `name` for `sampler`, which is `NUMPY`, `PYMC` or `NUTPIE`."""
    if sampler == NUMPY:
        from benchmarks.posteriors import POSTERIORS

        return make_mcmc_runner(POSTERIORS[name]())
    from benchmarks.pymc_models import PYMC_MODELS

    model = PYMC_MODELS[name]()
    return make_mcmc_runner(model) if sampler == PYMC else NutpieRunner(model, NUTPIE_INITIAL_POINTS.get(name))


def make_mcmc_runner(model: Any, **options: Any) -> Runner:
    import mcmc

    options = {"draws": TOTAL_DRAWS // MCMC_DEFAULT_CHAINS, "cores": CORES, "progress": False} | options
    return lambda seed: mcmc.sample(model, seed=seed, **options)


def compile_mcmc_runner(runner: Runner) -> None:
    """Call `runner` once, untimed, so that its model is compiled, and check its number of draws."""
    draw_count = runner(0).sample_stats["lp"].size
    if draw_count != TOTAL_DRAWS:
        raise RuntimeError(f"mcmc kept {draw_count:,} draws, expected {TOTAL_DRAWS:,}")


class NutpieRunner:
    def __init__(self, model: Any, initial_point: dict[str, Any] | None) -> None:
        import nutpie
        from threadpoolctl import ThreadpoolController

        options = {"initial_points": initial_point, "jitter_rvs": set()} if initial_point else {}
        self._compiled_model = nutpie.compile_pymc_model(model, **options)
        self._thread_pools = ThreadpoolController()

    def __call__(self, seed: int, timeout: float | None = None, **options: Any) -> Any:
        """Sample the model. Raises TimeoutError if there is no result after `timeout` seconds."""
        import nutpie

        draws = TOTAL_DRAWS // NUTPIE_CHAINS
        options = {"draws": draws, "chains": NUTPIE_CHAINS, "cores": CORES, "progress_bar": False} | options
        # The chains already occupy both cores: BLAS threads would compete with them, or use further cores.
        with self._thread_pools.limit(limits=1):
            background_run = nutpie.sample(self._compiled_model, seed=seed, blocking=False, **options)
            try:
                return background_run.wait(timeout=timeout)
            except TimeoutError:
                background_run.cancel()
                raise
