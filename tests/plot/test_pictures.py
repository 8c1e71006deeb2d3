import io

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxsps
from tests.support import record, step_test

U, Y = record()
NAME = r"$\nonsense{$"
MODEL = jaxsps.fir({NAME: U}, Y, 2)
REGION = jaxsps.ud_sps(MODEL, key=0, m=10, confidence=0.8)


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


def texts(axes):
    """Every label, after a full drawing, which fails on a name that is taken for a formula."""
    figure = np.ravel(axes)[0].figure
    figure.savefig(io.BytesIO(), format="png")
    return " ".join(text.get_text() for text in figure.findobj(plt.Text)).replace("\\$", "$")


def test_the_filled_area_is_the_region():
    ax = plt.subplots()[1]
    assert jaxsps.plot.region(REGION, ax=ax, truth=[0.75, -0.3]) is ax
    points = np.random.default_rng(0).uniform(
        *np.transpose([ax.get_xlim(), ax.get_ylim()]), (2000, 2)
    )
    drawn = ax.patches[0].get_path().contains_points(points)
    assert np.mean(drawn == jaxsps.contains(REGION, points)) > 0.99 and 0.1 < drawn.mean() < 0.7
    assert all(
        words in texts(ax) for words in (NAME, "outer ellipsoid", "ellipsoids", "UD-SPS, 80%")
    )


def test_outlines_are_finer_than_their_grid_and_legends_cover_nothing():
    axes = [np.linspace(0.3, 1.2, 20), np.linspace(-0.8, 0.2, 25)]
    ax = jaxsps.plot.region(REGION, grid=(axes, jaxsps.rank_grid(REGION, axes)))
    vertices = ax.patches[0].get_path().vertices
    around = vertices[:, None] + 1e-3 * np.vstack([np.eye(2), -np.eye(2)])
    assert np.ptp(1 * jaxsps.contains(REGION, around), axis=1).all()
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().y1 < ax.xaxis.label.get_window_extent().y0
    plain = jaxsps.sps(MODEL, key=0)
    shapes = jaxsps.plot.outlines([REGION, plain, jaxsps.f_ellipsoid(MODEL)])
    assert all(words in texts(shapes) for words in ("UD-SPS, 80%", "SPS, 95%", "ellipsoid"))
    assert "50% region" in texts(jaxsps.plot.rank_map(plain, levels=[0.5, 0.9], resolution=40))
    solid = jaxsps.plot.region_3d(jaxsps.sps(jaxsps.fir(U, Y, 3), key=0), resolution=30)
    assert 10 < len(solid.collections) < 28 and solid.get_zlabel() == "u[t-3]"


@pytest.mark.slow
def test_each_picture_is_labelled_by_name():
    report, axes = jaxsps.analyze(MODEL, key=0), [np.linspace(0, 1, 9)] * 2
    wide = jaxsps.sps(jaxsps.fir({NAME: U}, Y, 3), key=0)
    general = jaxsps.spcr(MODEL, noise_lags=0, input_lags=2, key=0)
    for drawn in [
        jaxsps.plot.rank_map(REGION),
        jaxsps.plot.region(wide, coordinates=[0, 2]),
        jaxsps.plot.outlines([REGION, general]),
        jaxsps.plot.share_map(np.eye(9), axes, REGION.names),
        jaxsps.plot.corner(wide),
        jaxsps.plot.corner(general),
        jaxsps.plot.intervals(report),
        jaxsps.plot.step(REGION, MODEL),
        jaxsps.plot.bode(REGION, MODEL, sample_time=0.1),
    ]:
        assert NAME in texts(drawn)
    assert "autocorrelation" in texts(jaxsps.plot.residuals(report))
    assert "order 2" in texts(jaxsps.plot.scan(jaxsps.select_order(U, Y, max_order=4, key=0)))
    with pytest.raises(jaxsps.InputError, match="needs two parameters"):
        jaxsps.plot.region(wide)


@pytest.mark.slow
def test_empty_and_unbounded_regions_can_be_drawn():
    short, stepped = jaxsps.fir(*record(b=(0, 1, 1, 1)), 2), jaxsps.fir(*step_test(), 2)
    empty, endless = jaxsps.ud_sps(short, key=0), jaxsps.sps(stepped, key=0)
    assert "is empty" in texts(jaxsps.plot.region(empty))
    assert "no point" in texts(jaxsps.plot.rank_map(REGION, limits=[(5, 6), (5, 6)]))
    assert "unbounded" in texts(jaxsps.plot.bode(endless, stepped))
    assert "empty" in texts(jaxsps.plot.intervals(empty)) and "empty" in texts(
        jaxsps.plot.bode(empty, short)
    )
    for ax in (
        jaxsps.plot.region(endless),
        jaxsps.plot.intervals(endless),
        *jaxsps.plot.bode(endless, stepped),
    ):
        assert texts(ax) and np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()
