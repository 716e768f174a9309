"""DTensor."""

from pathlib import Path

from op_db import CALLS
from support import run_python


def test_a_sharded_batch_is_factored_where_it_lies(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    output = run_python(Path(__file__).with_name("sharded_worker.py"), tmp_path / "store")
    assert all(output.count(name) >= 2 for name in CALLS)


def test_importing_starts_nothing():
    code = "import torch_fastlinalg, torch; print(torch.distributed.is_initialized(), torch.cuda.is_initialized())"
    code += "; import sys; print('torch.distributed.tensor' in sys.modules, 'torch._dynamo' in sys.modules)"
    assert run_python("-c", code).split() == ["False"] * 4


def test_the_rules_arrive_when_dtensor_is_imported_later():
    code = "import sys, torch_fastlinalg, torch.distributed.tensor; print('torch_fastlinalg._runtime.sharding' in sys.modules)"
    assert run_python("-c", code).strip() == "True"


def test_importing_needs_no_distributed():
    code = (
        "import sys, torch; torch.distributed.is_available = lambda: False; import torch_fastlinalg;"
        "print('torch.distributed.tensor' in sys.modules)"
    )
    assert run_python("-c", code).strip() == "False"
