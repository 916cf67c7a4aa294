"""Networks on a GPU, or on its emulator, against the plain ones on the CPU."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

import pv_ops
from benchmarks.inputs import twins
from benchmarks.plain import unsettle
from pv_models import create_model, graphs, optimize
from pv_models.authors import convert
from pv_models.layers import Geometry, PVConv, pvconv

pytestmark = pytest.mark.gpu
each_preset = pytest.mark.parametrize("preset", ["s3dis", "shapenet"])


@pytest.fixture(params=[True, False], ids=["kernels", "references"])
def kernels(request):
    with pv_ops.gpu_kernels(request.param):
        yield request.param


def inputs(model, sizes):
    """Clouds of three clumps each, which leave the grid sparse."""
    batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    pos = (torch.randn(3, 3) / 2)[torch.randint(3, batch.shape)] + torch.randn(len(batch), 3) / 30
    category = torch.arange(len(sizes)) + 3 if model.config.categories else None
    return pos, torch.randn(len(pos), model.config.in_channels), batch, category


def moved(args, device):
    return [None if tensor is None else tensor.to(device) for tensor in args]


def assert_near(got, want, tolerance=1e-4):
    torch.testing.assert_close(got.cpu().to(want), want, rtol=0, atol=tolerance * want.abs().max().item())


def captured(fast):
    assert None not in fast.graphs.held.values()
    return len(fast.graphs.held)


def small(gpu, preset="shapenet"):
    model = unsettle(create_model(f"pvcnn.{preset}", width=0.125, resolution=0.25)).eval()
    return model, optimize(model).to(gpu)


@pytest.fixture(autouse=True)
def _small_buckets(monkeypatch):
    monkeypatch.setattr(graphs, "LEAST_POINTS", 16)


@each_preset
def test_inference_equals_plain(gpu, kernels, preset, monkeypatch):
    monkeypatch.setattr(pvconv, "DENSE_RESOLUTION", 4)
    model, plain = twins(f"pvcnn.{preset}", 0.125, 0.25)
    args = inputs(model, [37])
    want, args = plain.flat(*args), moved(args, gpu)
    assert_near(model.to(gpu)(*args), want)
    fast = optimize(model)
    assert_near(fast(*args), want)
    assert captured(fast) == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="too slow to emulate")
@each_preset
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_full_size_inference_equals_plain_and_repeats(gpu, kernels, preset, precision):
    torch.use_deterministic_algorithms(False)
    model, plain = (network.to(gpu) for network in twins(f"pvcnn.{preset}", 1.0))
    args = moved(inputs(model, [3000] * 4), gpu)
    with torch.no_grad():
        want = plain.flat(*args).cpu()
    torch.backends.cudnn.allow_tf32 = True  # torch's default
    for replays in True, False:
        first, *others = (optimize(model, precision, graphs=replays)(*args) for _ in range(3))
        assert_near(first, want, 1e-4 if precision == "float32" else 3e-2)
        assert all(other.equal(first) for other in others)


def gradients(model, run, args, up):
    for layer in model.train().modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.eval()
    out = run(*args)
    (out * up.to(out)).sum().backward()
    return model.state_dict() | {name: weight.grad for name, weight in model.named_parameters()}


@pytest.mark.parametrize(("preset", "deterministic"), [("s3dis", True), ("shapenet", False)])
def test_training_equals_plain(gpu, kernels, preset, deterministic):
    torch.use_deterministic_algorithms(deterministic)
    model, plain = twins(f"pvcnn.{preset}", 0.125, 0.125)
    pos, feat, *rest = args = inputs(model, [40] * 4)
    up = torch.randn(160, model.config.num_classes)
    want = convert(gradients(plain.double(), plain.flat, (pos.double(), feat.double(), *rest), up), model)
    got = gradients(model.to(gpu), model, moved(args, gpu), up)
    scale = max(value.abs().max().item() for value in want.values())
    torch.testing.assert_close(dict(got), want, rtol=1e-3, atol=1e-4 * scale, check_device=False, check_dtype=False)


def test_training_repeats(gpu, kernels):
    if gpu.type == "cuda":
        model, count = create_model("pvcnn.s3dis", width=0.25).to(gpu), 10_000
    else:
        model, count = PVConv(6, 4, 2, depth=1), 50
    pos, feat = torch.randn(count, 3, device=gpu), torch.randn(count, 6, device=gpu)

    def step():
        torch.manual_seed(1)
        out = model(pos, feat, torch.arange(count, device=gpu) * 2 // count)
        return out, torch.autograd.grad(F.cross_entropy(out, (pos[:, 2] > 0).long()), [*model.parameters()])

    torch.testing.assert_close(step(), step(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("how", ["cast", "autocast"])
def test_a_layer_trains_in_half_precision(gpu, kernels, autocast, dtype, how):
    layer, pos, feat = moved((PVConv(4, 8, 3, se=True), torch.rand(60, 3), torch.randn(60, 4)), gpu)
    half = deepcopy(layer).to(dtype if how == "cast" else torch.float32)
    if how == "cast":
        got = half(pos, feat.to(dtype))
    else:
        with autocast(dtype):
            got = half(pos, feat)
    want = layer(pos, feat)
    assert_near(got, want.cpu(), 8 * torch.finfo(dtype).eps)
    for out in got, want:
        out.float().square().mean().backward()
    got, want = (network.voxel[0].weight.grad for network in (half, layer))
    assert (got - want).norm() < 0.3 * want.norm()  # rounding takes some sums across the ReLU's bend


@pytest.mark.parametrize(
    ("options", "dense"),
    [
        ({"se": True}, False),
        ({"se": True, "kernel_size": 1, "depth": 1}, False),
        ({"depth": 3, "devoxelize": "nearest"}, False),
        ({"se": True, "kernel_size": 5, "devoxelize": "nearest"}, True),
    ],
    ids=str,
)
def test_padded_tables_change_nothing(gpu, kernels, options, dense, monkeypatch):
    monkeypatch.setattr(PVConv, "_is_dense", lambda self, feat, geometry: dense and geometry.padded)
    layer, pos, feat = unsettle(PVConv(2, 3, 4, **options)).eval(), torch.rand(5, 3), torch.randn(5, 2)
    batch = torch.tensor([0, 0, 0, 2, 2])
    with pv_ops.gpu_kernels(False):
        want = layer(pos, feat, batch)
    pos, feat, batch = moved((pos, feat, batch), gpu)
    assert_near(layer.to(gpu)(pos, feat, geometry=Geometry(pos, batch, clouds=4)), want)
    with pytest.raises(ValueError, match="for inference"):
        layer.train()(pos, feat, geometry=Geometry(pos, batch, clouds=4))


@pytest.mark.parametrize("dense", [False, True])
def test_graphs_serve_other_inputs_of_their_bucket(gpu, dense, monkeypatch):
    monkeypatch.setattr(PVConv, "_is_dense", lambda self, feat, geometry: dense and geometry.padded)
    model, fast = small(gpu)
    calls = [
        inputs(model, sizes) for sizes in ([70, 9], [1, 64], [30, 0, 50], [300], [50, 25], [7] * 9, [6] * 8 + [9, 2])
    ]
    outs = [fast(*moved(args, gpu)) for args in calls]
    for out, args in zip(outs, calls, strict=True):
        assert_near(out, model(*args))
    assert captured(fast) == 4
    assert fast(*moved(calls[1], gpu)).equal(outs[1])


def test_one_cloud_needs_no_batch_in_any_grad_mode(gpu):
    model, fast = small(gpu, "s3dis")
    for mode in torch.inference_mode, torch.enable_grad:
        with mode():
            pos, feat, *_ = inputs(model, [50])
            assert_near(fast(pos.to(gpu), feat.to(gpu)), model(pos, feat))
    assert captured(fast) == 1


@pytest.mark.parametrize(
    ("place", "spoil", "message"),
    [
        (0, lambda pos: pos / 0, "NaN or infinite coordinate"),
        (1, lambda feat: feat / 0, "NaN or infinite values"),
        (1, lambda feat: feat[1:], "must have shape"),
        (2, lambda batch: batch.roll(5), "must be sorted"),
        (2, lambda batch: 2 * batch - 1, "must lie in"),
        (2, lambda batch: batch[1:], "must have shape"),
        (2, lambda batch: batch.float(), "must be int"),
        (3, lambda category: category + 12, "needs category"),
        (3, lambda category: category - 4, "needs category"),
        (3, lambda category: category[1:], "needs category"),
        (3, lambda category: None, "needs category"),
    ],
)
def test_graphs_refuse_what_the_network_refuses(gpu, place, spoil, message):
    model, fast = small(gpu)
    args = moved(inputs(model, [20, 20]), gpu)
    args[place] = spoil(args[place])
    with pytest.raises((ValueError, TypeError), match=message):
        fast(*args)


def test_graphs_follow_the_weights_and_stay_out_of_copies(gpu):
    (model, fast), (other, source) = small(gpu), small(gpu)
    args = inputs(model, [40])
    fast(*moved(args, gpu))
    for copy in deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        assert not captured(copy)
    fast.load_state_dict(source.state_dict())
    assert_near(fast(*moved(args, gpu)), other(*args))
    fast.load_state_dict(optimize(model).to(gpu).state_dict(), assign=True)
    assert_near(fast(*moved(args, gpu)), model(*args))


def test_hooks_and_gradients_run_eagerly(gpu):
    model, fast = small(gpu)
    args, seen = moved(inputs(model, [40]), gpu), []
    with fast.head[0].register_forward_hook(lambda layer, given, out: seen.append(len(out))):
        fast(*args)
    assert seen == [40]
    assert torch.autograd.grad(fast(args[0], args[1].requires_grad_(), *args[2:]).sum(), args[1])[0].any()
    assert not captured(fast)


def test_old_graphs_are_dropped(gpu, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    model, fast = small(gpu)
    for size in 20, 40, 20, 80, 20:
        args = inputs(model, [size])
        assert_near(fast(*moved(args, gpu)), model(*args))
    assert [sizes for sizes, *_ in fast.graphs.held] == [(80, 1), (20, 1)]


def test_threads_and_streams_share_a_network(gpu):
    model, fast = small(gpu)
    calls = [inputs(model, [size]) for size in (41, 42, 43, 44) * 2]
    fast(*moved(calls[0], gpu))

    def call(args):
        with torch.cuda.stream(torch.cuda.Stream()):
            return fast(*moved(args, gpu)).cpu()

    with ThreadPoolExecutor(4) as pool:
        for out, args in zip(list(pool.map(call, calls)), calls, strict=True):
            assert_near(out, model(*args))


def test_graphs_outlive_those_of_other_networks(gpu):
    (model, fast), (_, other) = small(gpu), small(gpu)
    args = inputs(model, [40, 9])
    fast(*moved(args, gpu))
    other(*moved(args, gpu))
    del other
    torch.cuda.empty_cache()
    assert_near(fast(*moved(args, gpu)), model(*args))


def failing(error, capturing):
    """In place of `PVConv._dense`."""
    dense = PVConv._dense

    def run(*args):
        if torch.cuda.is_current_stream_capturing() == capturing:
            raise error
        return dense(*args)

    return run


@pytest.mark.parametrize("capturing", [False, True])
def test_a_graph_that_does_not_fit_gives_way_with_one_notice(gpu, monkeypatch, caplog, capturing):
    graphs._notice.cache_clear()
    model, fast = small(gpu)
    fast(*moved(inputs(model, [80]), gpu))
    monkeypatch.setattr(PVConv, "_dense", failing(torch.OutOfMemoryError("CUDA out of memory. Tried 9 GiB"), capturing))
    for size in 20, 20, 40:
        args = inputs(model, [size])
        assert_near(fast(*moved(args, gpu)), model(*args))
    assert caplog.messages == ["running without a CUDA graph, after OutOfMemoryError: CUDA out of memory"]
    assert [*fast.graphs.held.values()] == [None, None]


def test_a_broken_capture_says_how_to_do_without(gpu, monkeypatch):
    monkeypatch.setattr(PVConv, "_dense", failing(RuntimeError("broken"), capturing=True))
    model, fast = small(gpu)
    with pytest.raises(RuntimeError, match="graphs=False"):
        fast(*moved(inputs(model, [20]), gpu))
    assert gc.isenabled()


@pytest.mark.parametrize("family", ["kpconv", "pids", "spvcnn"])
def test_networks_on_pyramids_and_sparse_voxels_give_what_the_cpu_gives(gpu, kernels, family):
    model = unsettle(create_model(f"{family}.scan", width=0.125, in_channels=2)).eval()
    args, results = inputs(model, [20, 12]), []
    for device, network, dtype in (gpu, deepcopy(model), torch.float32), ("cpu", model, torch.float64):
        pos, feat, batch, _ = moved(args, device)
        out = network.to(device, dtype)(pos, feat := feat.to(dtype, copy=True).requires_grad_(), batch)
        results.append([out, *torch.autograd.grad(out.sin().sum(), feat)])
    for got, want in zip(*results, strict=True):
        assert_near(got, want)
