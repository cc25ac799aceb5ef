"""Weights and labels that have coordinates are matched to a raster's cells by them."""

import numpy as np
import pytest
import xarray as xr

import daskcluster as dc

RNG = np.random.default_rng(0)
COORDINATES = {"lat": np.linspace(10.1, 60.1, 6), "lon": np.linspace(0.1, 50.1, 6)}
VALUES = xr.DataArray(RNG.random((6, 6)) + 10 * np.arange(6)[:, None], COORDINATES, name="v")
WEIGHTS = xr.DataArray(RNG.random((6, 6)) + np.arange(6)[:, None], COORDINATES, name="w")
DESCENDING = WEIGHTS.sortby("lat", ascending=False)


@pytest.mark.parametrize(
    ("weights", "equivalent"),
    [
        (DESCENDING, WEIGHTS),
        (DESCENDING.T.chunk(2), WEIGHTS),
        (DESCENDING.rename(lat="y", lon="x").expand_dims("band"), WEIGHTS),
        (DESCENDING.assign_coords(lat=DESCENDING.lat.astype("f4")), WEIGHTS),
        (DESCENDING.reindex(lon=[*COORDINATES["lon"], 99]), WEIGHTS),
        (DESCENDING.isel(lon=0), WEIGHTS.isel(lon=0, drop=True)),
        (xr.DataArray(WEIGHTS.values), WEIGHTS),
    ],
)
def test_weights_are_aligned_and_broadcast(weights, equivalent):
    model = dc.KMeans(1).fit(VALUES, sample_weight=weights)
    assert model.cluster_centers_.item() == pytest.approx(VALUES.weighted(equivalent).mean().item())


def test_weights_in_a_file_are_aligned(tmp_path):
    DESCENDING.to_netcdf(tmp_path / "w.nc", engine="h5netcdf")
    model = dc.KMeans(1).fit(VALUES, sample_weight=tmp_path / "w.nc")
    assert model.cluster_centers_.item() == pytest.approx(VALUES.weighted(WEIGHTS).mean().item())


def test_weights_on_another_grid_are_refused():
    with pytest.raises(ValueError, match=r"sample_weight has no value at lat=10\.1"):
        dc.KMeans(1).fit(VALUES, sample_weight=WEIGHTS.assign_coords(lat=WEIGHTS.lat + 5))


def test_labels_are_aligned():
    labels = dc.KMeans(4, random_state=0).fit(VALUES).labels_
    reordered = labels.sortby("lat", ascending=False).T
    expected = dc.metrics.calinski_harabasz_score(VALUES, labels)
    assert dc.metrics.calinski_harabasz_score(VALUES, reordered) == expected
    assert dc.metrics.adjusted_rand_score(labels, reordered) == 1
