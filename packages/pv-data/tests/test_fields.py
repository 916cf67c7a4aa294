import numpy as np
import pytest

from pv_data.fields import FIELDS


@pytest.mark.parametrize("name", ["intensity", "colour"])
def test_brightness_ignores_the_scale(name):
    values = np.random.default_rng(0).integers(0, 256, (100, len(FIELDS[name].dimensions))).astype("f4")
    encoded = FIELDS[name].encode(values)
    np.testing.assert_allclose(FIELDS[name].encode(values * 257), encoded, atol=1e-5)
    assert encoded.std() > 0.3


@pytest.mark.parametrize("field", FIELDS.values(), ids=list(FIELDS))
@pytest.mark.parametrize("constant", [0, 1])
def test_a_field_that_was_not_recorded_gives_zeros(field, constant):
    encoded = field.encode(np.full((4, len(field.dimensions)), constant, "f4"))
    np.testing.assert_array_equal(encoded, np.zeros((4, field.channels), "f4"), strict=True)
