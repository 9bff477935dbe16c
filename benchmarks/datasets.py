"""Each posterior's data, prepared once for both the NumPy and the PyMC models."""

import numpy as np

from benchmarks.posteriordb import load_data

Data = dict[str, np.ndarray]


def load_schools() -> Data:
    raw = load_data("eight_schools")
    return {"y": raw["y"].astype(float), "sigma": raw["sigma"].astype(float)}


def load_kidiq() -> Data:
    raw = load_data("kidiq")
    high_school = raw["mom_hs"]
    iq = raw["mom_iq"]
    return {"X": _make_design_matrix(high_school, iq, high_school * iq), "y": raw["kid_score"].astype(float)}


def load_wells() -> Data:
    raw = load_data("wells_data")
    return {"X": _make_design_matrix(raw["dist"] / 100, raw["arsenic"]), "y": raw["switched"]}


def load_diamonds() -> Data:
    raw = load_data("diamonds")
    predictors = raw["X"][:, 1:]
    return {"X": predictors - predictors.mean(axis=0), "y": raw["Y"]}


def load_radon(dataset: str = "radon_mn") -> Data:
    raw = load_data(dataset)
    predictors = np.column_stack([raw["log_uppm"], raw["floor_measure"]])
    return {"X": predictors, "county": raw["county_idx"] - 1, "y": raw["log_radon"]}


def load_irt() -> Data:
    return {"y": load_data("irt_2pl")["y"]}


def load_earnings() -> Data:
    raw = load_data("earnings")
    return {"X": _make_design_matrix(raw["height"]), "y": raw["earn"].astype(float)}


def load_ar() -> Data:
    return {"y": load_data("arK")["y"]}


def load_garch() -> Data:
    raw = load_data("garch")
    return {"y": raw["y"], "sigma1": raw["sigma1"]}


def load_mixture() -> Data:
    return {"y": load_data("low_dim_gauss_mix")["y"]}


def load_gp() -> Data:
    raw = load_data("gp_pois_regr")
    return {"x": raw["x"].astype(float), "k": raw["k"]}


def load_hmm() -> Data:
    return {"y": load_data("hmm_example")["y"]}


def load_lynx() -> Data:
    """Return the hare and lynx pelt counts, with one row for each year from time 0."""
    raw = load_data("hudson_lynx_hare")
    return {"y": np.vstack([raw["y_init"], raw["y"]])}


def _make_design_matrix(*columns: np.ndarray) -> np.ndarray:
    """Stack `columns` after an intercept column."""
    return np.column_stack([np.ones(len(columns[0])), *columns])
