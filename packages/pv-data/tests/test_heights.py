import numpy as np

from pv_data.heights import Relief


def test_a_roof_on_a_slope_with_stray_points_below():
    x, y = np.indices((100, 100)).reshape(2, -1)
    roof = (abs(x - 50) < 5) & (abs(y - 50) < 5)  # 9 cells wide
    z = 0.1 * x + 8 * roof
    z[[3030, 3031, 3130]] = -500, -20, -5
    relief = Relief(100)
    relief.add(x * 100 + y, z)
    relief.add(np.array([50 * 100 + 50]), np.array([15.0]))
    heights = relief.heights(x * 100 + y, z).reshape(100, 100, -1)
    # A window of 7 fits on the roof from x = 48, which is 0.2 lower. Wider ones cut the roof off.
    np.testing.assert_allclose(heights[50, 50], [2, 0, 0.1, 0, 0.2, 8, 8], atol=1e-9)
    np.testing.assert_allclose(heights[33, 33], [0, 0, 0.1, 0, 0, 0, 0], atol=1e-9)


def test_many_low_strays_leave_the_surface_in_place():
    x, y = np.indices((100, 100)).reshape(2, -1)
    z = np.where(np.random.default_rng(0).random(10_000) < 0.03, -20.0, 0.0)
    relief = Relief(100)
    relief.add(x * 100 + y, z)
    assert np.mean(relief.heights(x * 100 + y, z)[z == 0, 2:] == 0) > 0.99
