import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pv_ops import gather_max, weighted_gather, weighted_scatter


def test_by_hand(backend):
    index, weight = torch.tensor([[0, 2], [2, -1]]), torch.tensor([[0.5, 2.0], [3.0, 100.0]])
    gathered = weighted_gather(torch.tensor([[2.0], [7.0], [10.0]]), index, weight, backend=backend)
    scattered = weighted_scatter(torch.tensor([[2.0], [10.0]]), index, weight, 3, backend=backend)
    assert gathered.tolist() == [[21.0], [30.0]]
    assert scattered.tolist() == [[1.0], [0.0], [34.0]]


@given(st.integers(0, 70), st.integers(0, 300), st.integers(1, 8), st.integers(1, 40))
def test_numba_equals_reference(agree, rows, m, k, channels):
    index, weight = torch.randint(-1, rows, (m, k)), torch.randn(m, k)
    agree(lambda b, x: weighted_gather(x.T, index, weight, backend=b), torch.randn(channels, rows))
    agree(lambda b, x: weighted_scatter(x, index, weight, rows, backend=b), torch.randn(m, channels))


@pytest.mark.parametrize("bad", [-2, 3, 2**32])
def test_index_out_of_range(backend, bad):
    index, weight = torch.tensor([[0], [1], [bad]]), torch.ones(3, 1)
    with pytest.raises(ValueError, match=r"must lie in \[-1, 3\)"):
        weighted_gather(torch.ones(3, 2), index, weight, backend=backend)
    with pytest.raises(ValueError, match=r"must lie in \[-1, 3\)"):
        weighted_scatter(torch.ones(3, 2), index, weight, 3, backend=backend)


def test_a_named_backend_runs_or_raises():
    args = torch.ones(1, 1).double(), torch.zeros(1, 1).long(), torch.ones(1, 1)
    with pytest.raises(ValueError, match="32-bit floats"):
        weighted_gather(*args, backend="numba")
    with pytest.raises(ValueError, match="takes CUDA tensors"):
        weighted_gather(*args, backend="cuda")
    with pytest.raises(ValueError, match="not 'metal'"):
        weighted_gather(*args, backend="metal")


def test_gathered_maxima_by_hand(backend):
    feat = torch.tensor([[2, -3, 1], [2, -1, torch.nan], [0, -torch.inf, 5]], requires_grad=True)
    index, want = torch.tensor([[1, 0, 2], [0, -1, 2]]), torch.tensor([[2, -1, torch.nan], [2, 0, 5]])
    for out in gather_max(feat.detach(), index, backend=backend), gather_max(feat, index, backend=backend):
        torch.testing.assert_close(out, want, equal_nan=True)
    assert torch.autograd.grad(out, feat, torch.ones(2, 3))[0].tolist() == [[1, 0, 0], [1, 1, 1], [0, 0, 1]]


def test_a_nan_beats_infinity_in_either_order(backend):
    feat, index = torch.tensor([[torch.inf], [torch.nan]]), torch.tensor([[0, 1], [1, 0]])
    assert gather_max(feat, index, backend=backend).isnan().all()


@given(st.integers(0, 40), st.integers(0, 70), st.integers(1, 9), st.sampled_from([0, 1, 16, 37]))
def test_gathered_maxima_match_the_reference(agree, rows, m, k, width):
    index = torch.randint(-1, rows, (m, k))
    agree(lambda b, x: gather_max(x, index, backend=b), torch.randn(rows, width))
