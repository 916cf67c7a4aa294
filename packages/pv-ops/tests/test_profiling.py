from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pv_ops.profiling import observing, reports


@reports("computation")
def double(x, *, times=2):
    """Twice x."""
    return times * x


def listener(heard):
    def observe(kind, function, args, kwargs):
        heard.append((kind, function.__name__, args, kwargs))
        return function(*args, **kwargs)

    return observing(observe)


def test_only_this_thread_is_heard_and_only_inside_the_block():
    with listener(heard := []), ThreadPoolExecutor(1) as pool:
        assert (double(1, times=3), pool.submit(double, 2).result()) == (3, 4)
    assert double(3) == 6
    assert heard == [("computation", "double", (1,), {"times": 3})]
    assert double.__doc__ == "Twice x."


def test_an_error_restores_the_outer_observer():
    with listener(outer := []):
        with pytest.raises(TypeError), listener(inner := []):
            double(None)
        double(1)
    assert (len(outer), len(inner)) == (1, 1)


def test_more_operators_than_the_recompile_limit_compile_whole():
    for number in range(torch._dynamo.config.recompile_limit + 1):
        operator = reports("irregular")(eval(f"lambda x: x + {number}"))
        assert torch.compile(operator, fullgraph=True, backend="eager")(torch.zeros(())) == number
