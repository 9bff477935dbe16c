"""Write references.json: moments from long nutpie runs, for posteriors that have no reference draws in posteriordb.

Run as `python -m benchmarks.make_references [names...]`. Posteriors that are not named keep their entries.
"""

import argparse
import json
from importlib.metadata import version
from typing import Any

import arviz as az
import nutpie

from benchmarks.accuracy import REFERENCES_PATH
from benchmarks.pymc_models import PYMC_MODELS
from benchmarks.summaries import compute_min_ess, compute_moments, split_scalars

COMMON_SETTINGS = {"chains": 4, "tune": 2000, "seed": 1234}
SETTINGS: dict[str, dict[str, Any]] = {
    "wells": {"draws": 25_000, "adaptation": "low_rank", "target_accept": 0.9},
    "radon": {"draws": 50_000, "adaptation": "diag", "target_accept": 0.95},
    "irt": {"draws": 25_000, "adaptation": "diag", "target_accept": 0.95},
    "radon_all": {"draws": 25_000, "adaptation": "diag", "target_accept": 0.9},
}


def compute_reference(name: str) -> dict[str, Any]:
    """Sample one posterior and return its entry in references.json."""
    model = PYMC_MODELS[name]()
    settings = COMMON_SETTINGS | SETTINGS[name]
    idata = nutpie.sample(nutpie.compile_pymc_model(model), progress_bar=False, save_warmup=False, **settings)
    draws = split_scalars(idata.posterior, [variable.name for variable in model.free_RVs])
    return {
        "versions": {package: version(package) for package in ("nutpie", "pymc", "pytensor", "arviz")},
        "settings": settings,
        "checks": {
            "smallest_ess": round(compute_min_ess(draws)),
            "largest_rhat": round(max(float(az.rhat(values)) for values in draws.values()), 4),
            "divergences": int(idata.sample_stats["diverging"].sum()),
        },
        "moments": {
            quantity: {field: float(f"{value:.6g}") for field, value in row._asdict().items()}
            for quantity, row in compute_moments(draws).items()
        },
    }


def format_json(value: Any, indent: str = "") -> str:
    """Format nested dictionaries with each innermost one on a single line."""
    if not any(isinstance(item, dict) for item in value.values()):
        return json.dumps(value)
    lines = [f"{indent} {json.dumps(key)}: {format_json(item, indent + ' ')}" for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(SETTINGS), help="default: all")
    references = json.loads(REFERENCES_PATH.read_text()) if REFERENCES_PATH.exists() else {}
    for name in parser.parse_args().names or SETTINGS:
        references[name] = compute_reference(name)
        print(name, references[name]["checks"], flush=True)
        REFERENCES_PATH.write_text(format_json(references) + "\n")


if __name__ == "__main__":
    main()
