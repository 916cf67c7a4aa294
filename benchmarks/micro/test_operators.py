"""pytest-benchmark on single operators: hatch run bench:operators -k knn"""

import pytest
import torch

from benchmarks import cases


@pytest.fixture(scope="module")
def scene(real_data):
    return cases.Scene()


@pytest.mark.parametrize(("case", "backend"), [(case, b) for case in cases.CASES for b in cases.backends(case)])
def test_operator(benchmark, scene, case, backend):
    runs, benchmark.group = cases.runs(case, scene), case
    with torch.inference_mode():
        cases.check(case, {name: run() for name, run in runs.items() if name in (backend, "reference")})
        benchmark(runs[backend])
