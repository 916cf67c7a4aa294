import pytest
import torch

from pv_ops import dropout


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_values_are_dropped_independently_at_the_rate(backend, rate):
    first, second = (dropout(torch.ones(4000, 250), rate, backend=backend) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    dropped = (first == 0).float()
    assert dropped.mean() == pytest.approx(rate, abs=0.002)
    assert (dropped.mean(0) - rate).abs().max() < 0.04
    for other in dropped.roll(1, 0), dropped.roll(1, 1), second == 0:
        assert (dropped * other).mean() == pytest.approx(rate**2, abs=0.003)


def test_the_gradient_and_a_repeated_seed_have_the_same_mask(backend):
    feat, up = torch.ones(50, 21, requires_grad=True), torch.randn(50, 21)
    torch.manual_seed(1)
    out = dropout(feat, 0.3, backend=backend)
    torch.testing.assert_close(torch.autograd.grad(out, feat, up)[0], out * up)
    torch.manual_seed(1)
    assert dropout(feat, 0.3, backend=backend).equal(out)


def test_extreme_rates(backend):
    assert [dropout(torch.ones(1, 1), rate, backend=backend).item() for rate in (0, 1)] == [1, 0]
    with pytest.raises(ValueError, match="rate must lie"):
        dropout(torch.ones(1, 1), 1.5, backend=backend)
