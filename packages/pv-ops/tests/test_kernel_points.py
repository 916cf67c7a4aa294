from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import pv_ops
from pv_ops import Neighbours, kernel_depthwise, kernel_sum


def scene(rows, m, columns, size, extent=0.6):
    """Neighbours, with gaps and repeats; kernel points; and their extent."""
    near = Neighbours(torch.rand(rows, 3), torch.rand(m, 3), torch.randint(-1, rows, (m, columns)))
    return near, torch.rand(size, 3) - 0.5, extent


def test_equals_the_formulas_written_as_loops(backend):
    near, points, extent = scene(6, 4, 5, 3)
    feat, weight, bias, gate = torch.randn(6, 2), torch.randn(3, 2), torch.randn(2), torch.randn(2, 4, 3)
    sums, density = torch.zeros(4, 3, 2), torch.zeros(4, 3)
    for m, k in product(range(4), range(3)):
        for n in (n for n in near.index[m] if n >= 0):
            influence = max(0, 1 - torch.dist(near.pos[n] - near.query[m], points[k]) / extent)
            sums[m, k] += influence * feat[n]
            density[m, k] += influence / 5
    opening = ((density @ gate[0, :3] + gate[0, 3]).relu() @ gate[1, :3] + gate[1, 3]).sigmoid()
    assert sums.count_nonzero()
    assert_close(kernel_sum(feat, near, points, extent, backend=backend), sums)
    assert_close(kernel_depthwise(feat, near, points, extent, weight, backend=backend), (sums * weight).sum(1))
    gated = kernel_depthwise(feat, near, points, extent, weight, bias, gate=gate, slope=0, backend=backend)
    assert_close(gated, (torch.einsum("mkc,kc,mk->mc", sums, weight, (1 + opening) / 2) + bias).relu())


@given(
    st.integers(0, 300),
    st.integers(0, 300),
    st.integers(0, 40),
    st.sampled_from([1, 5, 13, 16]),
    st.sampled_from([0, 1, 16, 20, 67]),
    st.sampled_from([0.2, 0.6, 9.0]),
    st.booleans(),
)
def test_kernels_match_the_reference(agree, rows, m, columns, size, width, extent, gated):
    kernel, feat = scene(rows, m, columns, size, extent), torch.randn(width, rows)

    def depthwise(b, x, weight, bias, gate):
        return kernel_depthwise(x.T, *kernel, weight, bias, gate=gate if gated else None, backend=b)

    agree(lambda b, x: kernel_sum(x.T, *kernel, backend=b), feat)
    agree(depthwise, feat, torch.randn(size, width), torch.randn(width), torch.randn(2, size + 1, size))


def test_the_activation_has_its_gradient(agree):
    kernel = scene(20, 30, 6, 7)
    agree(lambda b, x, w: kernel_depthwise(x, *kernel, w, slope=0.1, backend=b), torch.randn(20, 5), torch.randn(7, 5))


def test_bits_do_not_depend_on_threads():
    kernel, threads, results = scene(700, 900, 9, 13), torch.get_num_threads(), []
    leaves = [torch.randn(shape, requires_grad=True) for shape in ((700, 24), (13, 24))]
    for count in 1, 2:
        torch.set_num_threads(count)
        out = kernel_depthwise(leaves[0], *kernel, leaves[1])
        results.append([out, torch.autograd.grad(out.square().sum(), leaves)[0]])
    torch.set_num_threads(threads)
    assert_close(*results, rtol=0, atol=0)


def test_nothing_is_kept_for_each_neighbour_and_channel(backend):
    kernel, kept = scene(500, 500, 32, 13), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.numel()), lambda _: None):
        feat = torch.randn(500, 64, requires_grad=True)
        kernel_depthwise(feat, *kernel, torch.randn(13, 64), gate=torch.randn(2, 14, 13), backend=backend)
    assert 0 < sum(kept) < 500 * 32 * 64 / 8


def test_map_coordinates_keep_their_precision():
    (near, *kernel), feat = scene(20, 30, 6, 7), torch.randn(20, 4)
    far = Neighbours(near.pos.double() + 6e6, near.query.double() + 6e6, near.index)
    assert_close(kernel_sum(feat, far, *kernel), kernel_sum(feat, near, *kernel))


def test_wrong_arguments(backend):
    (near, points, extent), feat = scene(6, 4, 5, 3), torch.randn(6, 2)
    for args, cause in [
        ((feat[1:], near, points, extent), "feat must have shape"),
        ((feat, near, torch.rand(17, 3), extent), "1 to 16 kernel points"),
        ((feat, near, points, 0.0), "extent must be positive"),
    ]:
        with pytest.raises(ValueError, match=cause):
            kernel_sum(*args, backend=backend)
    with pytest.raises(ValueError, match="gate must have shape"):
        kernel_depthwise(feat, near, points, extent, torch.ones(3, 2), gate=torch.ones(2, 3, 3), backend=backend)
    with pytest.raises(ValueError, match="index must lie in"):
        pv_ops.Neighbours(near.pos, near.query, near.index + 7)
    with pytest.raises(TypeError, match=r"must be pv_ops\.Neighbours"):
        kernel_sum(feat, near.index, points, extent, backend=backend)
