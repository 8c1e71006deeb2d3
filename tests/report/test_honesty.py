"""Reports on the records of the honesty benchmark, with seeds of their own."""

import pytest
from scipy.stats import binom

from benchmarks.cases import RIGHT, WRONG
from benchmarks.honesty import outcome

pytestmark = pytest.mark.slow
RECORDS = 50


def most(share):
    return binom.ppf(0.999, RECORDS, share) / RECORDS


@pytest.mark.parametrize(
    "case",
    [
        "three steps; noise: a walk",
        "rich, n = 60; noise: pole 0.9",
        "output error, pole 0.99, mid-run",
        "ARX(2, 2), input held for 50",
        "ARX(1, 1), sensor and equation noise",
        "two coupled outputs",
        "an offset for each experiment",
        "rounded to 0.1, noise 0.01",
    ],
)
def test_a_right_model_is_trusted_and_seldom_misleads(case):
    found = outcome(RIGHT[case], RECORDS, 500)
    assert found.trusted >= 1 - most(0.05) and found.unbounded <= most(0.02)
    assert max(found.single, found.joint) <= most(0.05)


@pytest.mark.parametrize(
    "case",
    [
        "output error with delay 1, where it is 3",
        "stairs, and a trend",
        "the input measured with noise",
        "no offset, and the input at 20",
        "one offset for three experiments",
        "FIR(5), pole 0.98, three steps",
        "FIR(2), a dead time of 40",
    ],
)
def test_a_wrong_model_seldom_misleads(case):
    found = outcome(WRONG[case], RECORDS, 500)
    assert max(found.single, found.joint) <= most(0.05)


@pytest.mark.parametrize(
    "case", ["ARX(1, 1), one step, sensor noise", "ARX(2, 2), a faint second pole, both noises"]
)
def test_sensor_noise_does_not_bias_an_arx_report_with_weak_instruments(case):
    found = outcome(RIGHT[case], RECORDS, 500)
    assert found.trusted >= 1 - most(0.05) and max(found.single, found.joint) <= most(0.05)


def test_newey_west_errors_do_mislead_in_drifting_noise():
    assert outcome(RIGHT["three steps; noise: a walk"], RECORDS, 500).classical > most(0.05)
