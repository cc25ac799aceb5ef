import shutil

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.plot.style import colours

from .support import B, blobs

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_clusters_shows_rows_and_centres_in_their_units():
    model, given = dc.KMeans(3, standardize=True, random_state=0).fit(B), pyplot.subplots()[1]
    assert dc.plot.clusters(model, B, given) is given
    rows, centres = given.collections
    assert_allclose(rows.get_offsets(), B, atol=1e-9)
    assert_array_equal(rows.get_facecolors()[:, :3], colours(model.labels_))
    assert_allclose(centres.get_offsets(), model.cluster_centers_, atol=1e-9)


@pytest.mark.parametrize("columns", [1, 9])
def test_clusters_samples_and_projects(columns):
    X = blobs(50_000, columns, 4)
    ax = dc.plot.clusters(dc.KMeans(4, random_state=0).fit(X), X, max_points=700)
    assert ax.collections[0].get_offsets().shape == (700, 2)
    assert "700 of 50,000" in ax.get_title()


def test_no_cost_is_no_curve():
    model = dc.MiniBatchKMeans(3, compute_labels=False).partial_fit(blobs(90, 2, 3))
    with pytest.raises(ValueError, match="compute_labels=True"):
        dc.plot.convergence(model)


def test_curves_show_the_models_figures():
    X = blobs(900, 4, 5)
    model, choice = (
        dc.KMeans(5, algorithm="lloyd", random_state=0).fit(X),
        dc.choose_k(X, [2, 4, 5]),
    )
    assert dc.plot.convergence(model).lines[0].get_ydata()[-1] == model.inertia_
    assert [
        bar.get_height() for bar in dc.plot.sizes(model).patches
    ] == model.cluster_sizes_.tolist()
    scores = (model.cluster_centers_ - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    assert_allclose(dc.plot.profiles(model).images[0].get_array(), scores, atol=0.01)
    assert_array_equal(
        dc.plot.choose_k(choice)[1].lines[0].get_ydata(), choice.table.calinski_harabasz
    )


def test_a_map_has_north_up_and_blank_gaps():
    labels = xr.DataArray([[0, 1, -1], [2, 2, 1]], {"y": [5.0, 15], "x": [5.0, 15, 25]}).chunk()
    ax = dc.plot.label_map(labels)
    assert (ax.get_ylim(), ax.get_xlim()) == ((0, 20), (0, 30))
    assert_array_equal(ax.images[0].get_array()[..., 3], labels >= 0)


def test_colours_differ_without_red_or_green_vision():
    """Machado, Oliveira and Fernandes' matrices for full protanopia and deuteranopia."""
    for matrix in (
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    ):
        seen = np.clip(colours(range(8)) ** 2.2 @ np.transpose(matrix), 0, 1) ** (1 / 2.2)
        assert (np.linalg.norm(seen[:, None] - seen, axis=2) + np.eye(8)).min() > 0.1


@pytest.mark.parametrize("command", ["fit -k 3", "tree -k 3", "choose-k -k 2-5"])
def test_the_report_in_a_browser(run, tmp_path, command):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    name, ids = "<b>$x_$</b>", [f'<img src="{n}" onerror="document.title=1">' for n in range(300)]
    pd.DataFrame({"id": ids, name: B[:, 0], "y&": B[:, 1]}).to_parquet(tmp_path / "t.parquet")
    assert run(f"{command} {tmp_path}/t.parquet --ids id --report {tmp_path}/r.html")[0] == 0
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=flags) as browser,
    ):
        for width in (1280, 375):
            page, events = browser.new_page(viewport={"width": width, "height": 800}), []
            for kind in ("console", "pageerror", "request"):
                page.on(
                    kind, lambda event, events=events: events.append(getattr(event, "url", event))
                )
            page.goto(address := (tmp_path / "r.html").as_uri())
            assert [event for event in events if not str(event).startswith("data:")] == [address]
            assert page.evaluate(
                "document.images.length > 2 && [...document.images].every(i => i.naturalWidth)"
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert name in page.inner_text("dl")
            assert '<img src="' in page.inner_text("table >> nth=0")
