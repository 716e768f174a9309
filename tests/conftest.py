"""Runs the tests on the CPU's backends, on the emulated kernels, and on CUDA where there is a GPU."""

import importlib.util
import os
import tempfile

import pytest

# Inductor's disk cache could serve graphs that an earlier edit of the formulas produced.
_cache = tempfile.TemporaryDirectory()
os.environ["TORCHINDUCTOR_CACHE_DIR"] = _cache.name
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"  # Its scalar C++ compiles far sooner.
# Beside other workers, the threads of SciPy and of child processes would only spin.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import torch  # noqa: E402
from support import GPUS, counted_runs, emulated, pretending  # noqa: E402

from torch_fastlinalg import _override  # noqa: E402

torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--gpu-only", action="store_true", help="leave out the CPU and the emulator")


def pytest_sessionstart(session):
    config = session.config
    if not config.getoption("--gpu-only") and not importlib.util.find_spec("_emulator_kernels"):
        raise pytest.UsageError("the emulator is not built: run `make emulator`, or `make test`")


def pytest_collection_modifyitems(config, items):
    def on_gpu(item):
        parameters = getattr(item, "callspec", None) and item.callspec.params
        places = [(parameters or {}).get(name) for name in ("device", "native", "plain")]
        return "cuda" in item.fixturenames or "cuda" in places

    if config.getoption("--gpu-only"):
        items[:] = filter(on_gpu, items)
    if not torch.cuda.is_available():
        for item in filter(on_gpu, items):
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()
    torch.cuda.empty_cache()  # Other workers share the GPU.


def _place(request):
    if request.param == "emulator":
        with emulated(GPUS["h100"]):
            yield "cpu"
    else:
        yield request.param


@pytest.fixture(params=["cpu", "emulator", "cuda"])
def device(request):
    """Every backend that `auto` can choose."""
    yield from _place(request)


@pytest.fixture(params=["emulator", "cuda"])
def native(request):
    """Our own kernels."""
    yield from _place(request)


@pytest.fixture(params=["cpu", "cuda"])
def plain(request):
    """Real devices, for tests of formulas and of torch's machinery."""
    return request.param


@pytest.fixture
def cuda():
    return "cuda"


@pytest.fixture
def launches(native, monkeypatch):
    """Has an entry for each run of our kernels. The override goes on their device's key."""
    monkeypatch.setattr(_override, "_DISPATCH_KEY", native.upper())
    with counted_runs(native) as runs:
        yield runs


@pytest.fixture
def pretend(native):
    """`with pretend(gpu):` plans for other device properties."""
    return lambda gpu: pretending(gpu) if native == "cuda" else emulated(gpu)
