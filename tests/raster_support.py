"""Writers of small rasters, and assertions on the rows that a fit reads."""

import numpy as np
import rasterio
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc

GEOREFERENCE = {
    "crs": rasterio.CRS.from_epsg(32633),
    "transform": rasterio.Affine(10, 0, 0, 0, -10, 1000),
}
GDAL_TYPES = {
    "uint8": "Byte",
    "int8": "Int8",
    "uint16": "UInt16",
    "int16": "Int16",
    "uint32": "UInt32",
    "int32": "Int32",
    "float32": "Float32",
    "float64": "Float64",
}


def create_cells(band_count, dtype="u1", shape=(20, 30), seed=0):
    """Return values from 1 to 99."""
    return np.random.default_rng(seed).integers(1, 100, (band_count, *shape)).astype(dtype)


def write_geotiff(path, cells, properties=None, **profile):
    """`properties` are set on the dataset, such as its scales or descriptions."""
    shape = dict(zip(("count", "height", "width"), cells.shape, strict=True))
    profile = GEOREFERENCE | shape | profile
    with rasterio.open(path, "w", "GTiff", dtype=cells.dtype, **profile) as raster:
        for name, value in (properties or {}).items():
            setattr(raster, name, value)
        raster.write(cells)
    return path


def write_vrt(path, bands):
    """Each band is a member's path, a band number in it, and further XML elements."""
    elements = []
    for number, (member, member_number, extra_xml) in enumerate(bands, 1):
        with rasterio.open(member) as raster:
            height, width = raster.shape
            gdal_type = GDAL_TYPES[raster.dtypes[member_number - 1]]
        elements.append(
            f'<VRTRasterBand dataType="{gdal_type}" band="{number}">{extra_xml}<SimpleSource>'
            f'<SourceFilename relativeToVRT="1">{member.name}</SourceFilename>'
            f"<SourceBand>{member_number}</SourceBand></SimpleSource></VRTRasterBand>"
        )
    path.write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">'
        f"<GeoTransform>0, 10, 0, 1000, 0, -10</GeoTransform>{''.join(elements)}</VRTDataset>"
    )
    return path


def assert_reads_as(source, expected, description=""):
    """`expected` has features on its first axis, and is masked where a cell is no-data."""
    is_valid = ~np.ma.getmaskarray(expected).any(axis=0)
    rows = np.asarray(expected)[:, is_valid].T.astype(float)
    model = dc.KMeans(1, init=np.zeros((1, len(expected)))).fit(source)
    assert_array_equal(np.asarray(model.labels_) == 0, is_valid, description)
    assert_allclose(model.cluster_centers_[0], rows.mean(axis=0), 1e-6, err_msg=description)
    # Each row's distance to the mean shows that the values also lie in the right cells.
    distances = np.asarray(model.transform(source))[is_valid][:, 0]
    expected_distances = np.linalg.norm(rows - rows.mean(axis=0), axis=1)
    tolerance = 1e-5 * np.abs(rows).max()
    assert_allclose(distances, expected_distances, atol=tolerance, err_msg=description)
    return model


def get_file_names(source):
    return {location.local.name for location in (*source.locations, *source.indirect_locations)}
