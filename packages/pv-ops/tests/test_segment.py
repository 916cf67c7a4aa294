import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pv_ops import batch_offsets, segment_max


def test_offsets_count_clouds_without_points():
    assert batch_offsets(torch.tensor([1, 1, 3])).tolist() == [0, 0, 2, 2, 3]
    assert batch_offsets(torch.tensor([]).long()).tolist() == [0, 0]


def test_ties_empty_segments_and_nan(backend):
    feat = torch.tensor([[-3.0], [-1.0], [-1.0], [torch.nan], [4.0]], requires_grad=True)
    out = segment_max(feat, torch.tensor([0, 3, 3, 5]), backend=backend)
    out[:2].sum().backward()
    assert out[:2].tolist() == [[-1.0], [0.0]]
    assert out[2].isnan()
    assert feat.grad.flatten().tolist() == [0, 1, 0, 0, 0]


@given(st.lists(st.integers(0, 50), min_size=1, max_size=5).filter(sum), st.integers(1, 70))
def test_numba_equals_reference(agree, sizes, channels):
    offsets = torch.tensor([0, *sizes]).cumsum(0)
    agree(lambda b, x: segment_max(x, offsets, backend=b), torch.randn(sum(sizes), channels).round())


@pytest.mark.parametrize("offsets", [[0, 5], [-1, 2], [0, 3, 2]])
def test_bad_offsets(backend, offsets):
    with pytest.raises(ValueError, match="offsets must"):
        segment_max(torch.ones(4, 2), torch.tensor(offsets), backend=backend)
