"""The Python code in the README and the manual runs, and their tables are current."""

import re
from pathlib import Path

import pytest
import torch

from benchmarks import tables

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/accuracy.md", "docs/compile.md", "docs/porting.md"]
)
def test_the_code_runs(plain, page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    names = {"torch": torch, "fl": __import__("torch_fastlinalg")}
    for block in blocks:
        if plain == "cpu" and "torch.cuda" in block:
            continue
        exec(block.replace('"cuda"', f'"{plain}"'), names)
    assert all(x.isfinite().all() for x in names.values() if isinstance(x, torch.Tensor))


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_tables_are_the_benchmarks(page):
    text = page.read_text()
    edited = text.replace("| 640×512×512 |", "| 640×512×513 |")
    assert tables.updated(edited) == text != edited
