"""The code samples of the README and the manual, except those marked as not run."""

import re
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import zarr

import daskcluster as dc

from .support import blobs
from .test_rasters import write_tiff

matplotlib.use("agg")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page):
    blocks = re.findall(
        r"(<!-- not run -->\n)?```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL
    )
    return [
        (kind, code)
        for skipped, kind, code in blocks
        if not skipped and (kind == "python" or code.startswith("daskcluster"))
    ]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = blobs(2000, 3, 4)
    zarr.create_array("events.zarr", data=X, chunks=(500, 3))
    customers = pd.DataFrame(X, columns=["age", "spend", "visits"]).assign(
        city="Graz", households=1 + np.arange(2000) % 3
    )
    customers.assign(customer=[f"c{n}" for n in range(2000)]).to_csv("customers.csv", index=False)
    Path("vectors").mkdir()
    pd.DataFrame({"id": np.arange(2000), "embedding": list(X)}).to_parquet("vectors/0.parquet")
    write_tiff("scene.tif", X.T.reshape(3, 40, 50))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if samples(page)], ids=lambda page: page.name
)
def test_samples_run(files, run, page):
    names = {"__name__": "__main__"}
    for kind, code in samples(page):
        if kind == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            status, _, errors = run(line.removeprefix("daskcluster"))
            assert status == 0, errors


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("deploy/**/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_the_changelog_has_this_version():
    assert f"## {dc.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
