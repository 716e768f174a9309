from pathlib import Path

from support import run_python


def test_torchs_own_samples(device, request):
    script = Path(__file__).with_name("opinfo_samples.py")
    assert int(run_python(script, request.node.callspec.params["device"])) > 200
