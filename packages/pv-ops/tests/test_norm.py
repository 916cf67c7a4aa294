import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from pv_ops import batch_norm


def test_counts_act_as_repeated_rows(backend):
    feat, weight, bias, count = torch.randn(50, 5), torch.randn(5), torch.randn(5), torch.randint(1, 9, (50,))
    repeated = feat.repeat_interleave(count, 0)
    want = F.leaky_relu(F.batch_norm(repeated, None, None, weight, bias, training=True), 0.1)
    out, mean, var = batch_norm(feat, weight, bias, count, slope=0.1, backend=backend)
    torch.testing.assert_close(out.repeat_interleave(count, 0), want)
    torch.testing.assert_close((var, mean), torch.var_mean(repeated, 0, correction=0))


def test_variance_survives_a_large_mean(backend):
    feat = 1000 + torch.randn(5000, 3) / 10
    _, _, var = batch_norm(feat, torch.ones(3), torch.zeros(3), backend=backend)
    torch.testing.assert_close(var.double(), feat.double().var(0, correction=0), rtol=1e-4, atol=0)


@given(st.integers(8, 600), st.integers(1, 40), st.sampled_from([0.0, 0.1, 1.0]))
def test_numba_equals_reference(agree, n, channels, slope):
    count = torch.randint(1, 4, (n,))
    count[0], count[-1] = 0, 300
    agree(
        lambda b, *inputs: batch_norm(*inputs, count, slope=slope, backend=b)[0],
        *(torch.randn(n, channels), torch.randn(channels), torch.randn(channels)),
    )


def test_half_precision_counts_many_rows():
    feat = torch.tensor([[0.0], [2.0]]).half().repeat(35_000, 1)
    _, mean, var = batch_norm(feat, torch.ones(1).half(), torch.zeros(1).half())
    assert (mean.item(), var.item()) == pytest.approx((1, 1), rel=1e-5)
