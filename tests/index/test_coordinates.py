"""Named longitude and latitude columns are never read in the wrong order."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import DistanceMetric

import stnn
from stnn.validation.coordinates import is_longitude_first

# Home, then one degree north of it, then 1.5 degrees east of it, which is nearer at this latitude.
LATITUDES, LONGITUDES = [60.0, 61.0, 60.0], [10.0, 10.0, 11.5]
POINTS = np.c_[LATITUDES, LONGITUDES]
MESSAGE = r"has the columns \['lon', 'lat'\].*latitude first.*\['lat', 'lon'\]"


@pytest.mark.parametrize(
    ("longitude", "latitude"),
    [
        ("longitude", "latitude"),
        ("Lng", "Lat"),
        ("LONG", "LAT"),
        ("pickup_longitude", "pickup_latitude"),
        ("decimalLongitude", "decimalLatitude"),
        ("GPSLongitude", "GPSLatitude"),
        ("Longitude (°E)", "Latitude (°N)"),
        ("lon1", "lat1"),
        ("longd", "latd"),
        ("Longtitude", "Lattitude"),
        ("INTPTLONG", "INTPTLAT"),
        ("londeg", "latdeg"),
        ("startlongitude", "startlatitude"),
        ("long_beach_lon", "long_beach_lat"),
        ("longitud", "latitud"),
        ("Längengrad", "Breitengrad"),
        ("Долгота", "Широта"),
        ("经度", "纬度"),
        ("lon", "y"),
        ("x", "lat"),
    ],
)
def test_names_determine_order(longitude, latitude):
    assert is_longitude_first(longitude, latitude)
    assert not is_longitude_first(latitude, longitude)


@pytest.mark.parametrize("names", [("a", "b"), ("0", "1"), ("london", "plateau"), ("lon_lat_0", "lon_lat_1")])
def test_other_names_are_accepted(names):
    assert not is_longitude_first(*names)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_longitude_first_frame_raises(make_frame):
    frame, index = make_frame({"lon": LONGITUDES, "lat": LATITUDES}), stnn.Index(POINTS, "haversine_km")
    for metric in ("haversine_km", "haversine", DistanceMetric.get_metric("haversine")):
        with pytest.raises(ValueError, match=f"X {MESSAGE}"):
            stnn.Index(frame, metric)
    with pytest.raises(ValueError, match=f"Q {MESSAGE}"):
        index.search(frame, 1)
    with pytest.raises(ValueError, match=f"X {MESSAGE}"):
        index.add(frame)
    assert stnn.search(frame, k=1).indices.ravel().tolist() == [1, 0, 0]


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_latitude_first_frame_is_searched(make_frame):
    result = stnn.search(make_frame({"lat": LATITUDES, "lon": LONGITUDES}), k=1, metric="haversine_km")
    assert result.indices.ravel().tolist() == [2, 0, 0]
    assert result.distances[0, 0] == pytest.approx(83.39, abs=0.01)


def test_longitude_first_row_raises():
    with pytest.raises(ValueError, match=MESSAGE):
        stnn.search(POINTS, pd.Series({"lon": 10.0, "lat": 60.0}), 1, metric="haversine_km")


def test_estimator_rejects_longitude_first_frame():
    with pytest.raises(ValueError, match=MESSAGE):
        stnn.NearestNeighbors(metric="haversine_km").fit(pd.DataFrame({"lon": LONGITUDES, "lat": LATITUDES}))


def test_saved_longitude_first_index_is_migrated(tmp_path):
    index = stnn.Index(POINTS[:, ::-1], "haversine_km")
    index._columns = ("lon", "lat")
    index.save(tmp_path / "index.stnn")
    with pytest.warns(UserWarning, match="longitude before latitude"):
        loaded = stnn.Index.load(tmp_path / "index.stnn")
    assert loaded.columns == ("lat", "lon")
    np.testing.assert_array_equal(loaded.search(k=2), stnn.search(POINTS, k=2, metric="haversine_km"))
