"""Land-cover classes from a ten-band raster: python examples/land_cover.py FOLDER [SIDE]"""

import sys
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from rasterio import CRS

import daskcluster as dc

BANDS = ["blue", "green", "red", "edge1", "edge2", "edge3", "nir", "nir2", "swir1", "swir2"]


def make_scene(path, side, seed):
    """Fields of twelve kinds. Nearly a third of the scene, whole tiles included, is no-data."""
    spectra = np.random.default_rng(0).uniform(500, 4000, (10, 12)).astype("f4")

    def tile(block_info):
        (band, _), *spans = block_info[None]["array-location"]
        y, x = np.ogrid[tuple(slice(*span) for span in spans)]
        kinds = (y // 37 * 7 + x // 53 * 5 + seed) % 12
        noise = np.random.default_rng([seed, band, *spans[0], *spans[1]]).normal(0, 60, kinds.shape)
        return np.where(x + y < 0.77 * side, 0, spectra[band, kinds] + noise).astype("u2")[None]

    chunks = da.core.normalize_chunks((1, *[min(1024, side // 3)] * 2), (10, side, side))
    cells = da.map_blocks(tile, chunks=chunks, dtype="u2", meta=np.empty((0, 0, 0), "u2"))
    crs = xr.Variable((), 0, {"crs_wkt": CRS.from_epsg(32633).to_wkt()})
    metres = 10.0 * np.arange(side) + 5
    coords = {"band": np.array(BANDS, object), "y": 5e6 - metres, "x": 3e5 + metres, "crs": crs}
    xr.DataArray(cells, coords, ("band", "y", "x"), "scene").to_zarr(path, consolidated=False)


def make_data(folder, side):
    for seed, month in enumerate(("may", "june")):
        make_scene(folder / f"{month}.zarr", side, seed)


def classify(folder, results):
    scene = dc.read(folder / "may.zarr", feature_dim="band", nodata=0)
    model = dc.KMeans(12, standardize=True, random_state=0).fit(scene)
    model.write_labels(scene, results / "may-classes.zarr")
    model.save(results / "classes.npz")

    print("pixels     ", *(f"{band:>6}" for band in model.feature_names_in_))
    for size, centre in zip(model.cluster_sizes_, model.cluster_centers_, strict=True):
        print(f"{size:<11,}", *(f"{value:6.0f}" for value in centre))
    print(f"{model.n_skipped_:,} pixels have no data")

    # The model remembers the bands, the scaling and the no-data value. From a shell:
    #   daskcluster predict classes.npz june.zarr --labels june-classes.tif
    dc.load(results / "classes.npz").write_labels(
        folder / "june.zarr", results / "june-classes.tif"
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    make_data(folder, int(sys.argv[2]) if sys.argv[2:] else 350)
    classify(folder, folder)
