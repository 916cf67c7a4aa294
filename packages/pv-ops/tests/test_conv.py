import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st

import pv_ops
from pv_ops import linear, table_conv

slopes = st.sampled_from([0.0, 0.1, 1.0])


@pytest.mark.parametrize("size", [1, 3, 5])
def test_equals_dense_convolution(backend, size):
    source = pv_ops.cover(torch.randint(2 * 8**3, (200,)), 2, 8)
    target = pv_ops.cover(source.keys[::3], 2, 8, reach=1)
    feat, kernel, bias = torch.randn(len(source), 4), torch.randn(8, 4, size, size, size), torch.randn(8)
    dense = torch.zeros(2 * 8**3, 4).index_put((source.keys,), feat).view(2, 8, 8, 8, 4).movedim(4, 1)
    want = F.conv3d(dense, kernel, bias, padding=size // 2).movedim(1, 4).reshape(-1, 8)[target.keys]

    table = pv_ops.kernel_map(source, target, size, backend=backend)
    got = table_conv(feat, kernel.flatten(2).permute(2, 1, 0), table, bias, backend=backend)
    torch.testing.assert_close(got, want, rtol=0, atol=3e-5)


def test_linear_by_hand(backend):
    feats = torch.tensor([[1.0], [2.0]]), torch.tensor([[3.0], [-4.0]])
    weight, bias = torch.tensor([[1.0], [2.0]]), torch.tensor([[-2.0], [10.0]])
    out = linear(feats, weight, bias, group=torch.tensor([1, 0]), slope=0.5, backend=backend)
    assert out.tolist() == [[17.0], [-4.0]]


@given(
    st.integers(0, 300),
    st.integers(0, 450),
    st.integers(1, 5),
    st.integers(1, 40),
    st.integers(1, 70),
    slopes,
)
@example(30, 20, 2, 300, 270, 1.0)
def test_table_conv_equals_reference(agree, n, m, taps, before, after, slope):
    table = torch.stack([torch.randperm(n + m)[:m] for _ in range(taps)], 1)
    table, group = table.where(table < n, -1), torch.randint(3, (m,))
    agree(
        lambda b, *inputs: table_conv(*inputs[:2], table, inputs[2], group=group, slope=slope, backend=b),
        *(torch.randn(n, before), torch.randn(taps, before, after), torch.randn(3, after)),
    )


@given(st.integers(0, 450), st.lists(st.integers(1, 300), min_size=1, max_size=3), st.integers(1, 300), slopes)
def test_linear_equals_reference(agree, n, widths, after, slope):
    agree(
        lambda b, weight, bias, *feats: linear(feats, weight.T, bias, slope=slope, backend=b),
        *(torch.randn(after, sum(widths)), torch.randn(after), *(torch.randn(n, c) for c in widths)),
    )


@given(
    st.integers(1, 600), st.lists(st.integers(1, 200), min_size=1, max_size=3), st.integers(64, 400), st.floats(0, 1)
)
@example(600, [300, 7], 530, 0.5)
def test_inputs_with_zeros_equal_reference(agree, n, widths, after, kept):
    feats = [torch.randn(n, c) * (torch.rand(n, c) < kept) for c in widths]
    agree(lambda b, weight, *feats: linear(feats, weight, backend=b), torch.randn(sum(widths), after), *feats)


@pytest.mark.parametrize("after", [16, 48, 90, 224, 260])  # between them, every tile of AVX2 and of AVX-512
def test_convolution_of_inputs_with_zeros_equals_reference(agree, after):
    table = torch.stack([torch.randperm(900)[:700] for _ in range(3)], 1)
    table = table.where(table < 500, -1)
    agree(
        lambda b, *inputs: table_conv(*inputs, table, backend=b), torch.randn(500, 90).relu(), torch.randn(3, 90, after)
    )


def test_skipping_zeros_changes_no_bit():
    sparse, dense, weight = torch.randn(5, 200).relu(), torch.randn(300, 200), torch.randn(200, 256)
    among_dense = linear(torch.cat([dense[:1], sparse, dense]), weight, slope=0.1)[1:6]
    assert linear(sparse, weight, slope=0.1).equal(among_dense)


@pytest.mark.parametrize("after", [15, 16, 128])
def test_relu_keeps_infinity(backend, after):
    assert linear(torch.tensor([[torch.inf]]), torch.ones(1, after), slope=0, backend=backend).isposinf().all()


def test_the_result_has_the_dtype_of_the_weight(backend):
    feat, weight = torch.ones(1, 2).half(), torch.ones(1, 2, 3)
    for out in linear(feat, weight[0], backend=backend), table_conv(feat, weight, torch.tensor([[0]]), backend=backend):
        torch.testing.assert_close(out, torch.full((1, 3), 2.0))


def test_nan_is_not_skipped():
    feat = torch.zeros(20, 64)
    feat[3, 7] = torch.nan
    for precision in "float32", "bfloat16":
        assert linear(feat, torch.ones(64, 128), precision=precision).isnan().all(1).nonzero().tolist() == [[3]]


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 200))
def test_bfloat16_rounds_the_operands_only(n, before, after):
    feat, weight, bias = torch.randn(n, before).relu(), torch.randn(before, after), torch.randn(after)
    want = feat.bfloat16().double() @ weight.bfloat16().double() + bias
    for backend in "numba", "reference":
        options = {"precision": "bfloat16", "backend": backend}
        convolved = table_conv(feat, weight[None], torch.arange(n)[:, None], bias, **options)
        for got in linear(feat, weight, bias, **options), convolved:
            torch.testing.assert_close(got, want.float(), rtol=0, atol=1e-4)


def test_a_repeated_row_is_convolved_but_refuses_a_wrong_gradient():
    feat = torch.tensor([[1.0], [2.0]], requires_grad=True)
    out = table_conv(feat, torch.ones(1, 1, 1), torch.tensor([[1], [1]]))
    assert out.tolist() == [[2.0], [2.0]]
    with pytest.raises(ValueError, match="twice"):
        out.sum().backward()


def test_result_can_be_changed_in_place(backend):
    weight = torch.ones(2, 13, requires_grad=True)
    linear(torch.ones(1, 2), weight, backend=backend).mul_(3).sum().backward()
    assert (weight.grad == 3).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"table": torch.tensor([[0], [2]])}, "table must lie in"),
        ({"precision": "half"}, "precision must be"),
        ({"feat": torch.ones(2, 4)}, r"feat must have shape \(any, 3\)"),
        ({"bias": torch.ones(4)}, "bias must have shape"),
        ({"bias": torch.ones(1, 5), "group": torch.tensor([0, 1])}, "group must lie in"),
        ({"table": torch.ones(9, 0).long(), "weight": torch.ones(0, 3, 5)}, "no columns"),
        ({"slope": -1}, "slope"),
    ],
)
def test_bad_arguments(backend, change, message):
    good = {"feat": torch.ones(2, 3), "weight": torch.ones(1, 3, 5), "table": torch.tensor([[0], [1]])}
    with pytest.raises(ValueError, match=message):
        table_conv(**good | change, backend=backend)
