"""What users stored with format version 1 opens whole."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import jaxsps

STORED = Path(__file__).with_name("stored")
MODEL = jaxsps.linear(
    np.arange(12.0) % 5 - 1, [0.3, -1.2, 2.5, 0.9, 4.1, -0.7, 0.2, 1.8, 2.2, 3.3, -1.9, 0.4]
)
THETAS = np.linspace(0.5, 1.7, 9)


@pytest.mark.parametrize(
    ("name", "method", "ranks"),
    [
        ("signs", jaxsps.sps, [19, 18, 17, 14, 3, 11, 18, 18, 19]),
        ("permutations", jaxsps.dp, [20, 19, 19, 13, 2, 8, 17, 20, 20]),
    ],
)
def test_pickled_perturbations_give_the_same_ranks(name, method, ranks):
    stored = pickle.loads((STORED / f"{name}-1.pickle").read_bytes())
    for given in (stored, type(stored)(*vars(stored).values())):
        assert jaxsps.rank(method(MODEL, perturbation=given), THETAS[:, None]).tolist() == ranks


def test_a_stored_map_is_todays_map():
    region = jaxsps.sps(MODEL, perturbation=pickle.loads((STORED / "signs-1.pickle").read_bytes()))
    stored, fresh = np.load(STORED / "map-1.npy"), jaxsps.rank_grid(region, [THETAS])
    assert stored.dtype == fresh.dtype and np.array_equal(stored, fresh)
