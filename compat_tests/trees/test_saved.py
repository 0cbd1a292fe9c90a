import json
from dataclasses import fields

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from compat_tests.trees._forests import blend, numeric_bins
from screening_plugins._files import checked_array, packed, read_document, write_document
from screening_plugins.trees._saved import forest_from_json, forest_to_json

VALUES = np.array([0.1, -0.0, np.inf, np.nan, 5e-324] * 8)


@pytest.mark.parametrize(
    "array", [VALUES, VALUES.reshape(4, 10).T, VALUES > 0, np.arange(-40, 40, dtype=">i4")]
)
def test_a_packed_array_keeps_every_bit(array):
    content, dtype = json.loads(json.dumps(packed(array))), array.dtype.newbyteorder("=")
    assert (
        checked_array(content, "x", dtype, array.shape, finite=False).tobytes()
        == array.astype(dtype).tobytes()
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"shape": [39]}, "does not fit"),
        ({"shape": [41]}, "does not fit"),
        ({"shape": [2**40, 2**40]}, "limit"),
        ({"shape": [-40, -1]}, "out of range"),
        ({"zlib": "AAAA"}, "decompressed"),
    ],
)
def test_a_packed_array_is_checked_before_it_is_expanded(edit, message):
    with pytest.raises(ValueError, match=message):
        checked_array(packed(VALUES) | edit, "x", np.float64, finite=False)


def test_a_forest_comes_back_whole(tmp_path):
    forest, path = blend(np.random.default_rng(0), numeric_bins(5), 3), tmp_path / "forest.json"
    write_document(path, "Forest", packed(forest_to_json(forest)))
    loaded = forest_from_json(read_document(path)[1])
    for field in fields(forest.trees):
        assert_array_equal(getattr(loaded.trees, field.name), getattr(forest.trees, field.name), strict=True)
    assert path.stat().st_size < 16 * len(
        forest.trees.left
    )  # a random value takes 8 bytes, times 4/3 as text
