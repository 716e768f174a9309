"""Keeps one version of the derivative formulas from being served another's compiled graphs.

Those are cached on disk under a key that knows an op by its name alone.
"""

import hashlib
from pathlib import Path

# What a compiler traces inside an op: its shapes, its derivatives and its vmap rule.
_TRACED = ("_ops/*/*.py", "_runtime/autograd.py", "_runtime/batching.py", "_runtime/registry.py")
_BACKENDS = ("cuda", "cusolver", "cpu", "reference")


def tag(package: Path) -> str:
    paths = sorted(path for pattern in (*_TRACED, "_tensors.py") for path in package.glob(pattern))
    sources = b"".join(path.read_bytes() for path in paths if not path.name.startswith(_BACKENDS))
    return f"fastlinalg-{hashlib.sha256(sources).hexdigest()[:16]}"
