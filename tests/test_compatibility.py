"""Programs and exported programs of each release work as they did."""

from pathlib import Path

import pytest
import torch
from released.format_1 import program as first
from released.format_2 import program as second

from benchmarks.suites import SUITES
from torch_fastlinalg.bench import __main__ as bench

each_release = pytest.mark.parametrize("program", [first, second], ids=["format-1", "format-2"])


def stored(program, name):
    return Path(program.__file__).with_name(name)


def is_extension(new, old):
    """Whether a schema differs from an earlier one only by trailing arguments with defaults."""

    def listed(arguments):
        return [(x.name, str(x.type), x.default_value, x.kwarg_only) for x in arguments]

    kept, added = new.arguments[: len(old.arguments)], new.arguments[len(old.arguments) :]
    same = listed([*kept, *new.returns]) == listed([*old.arguments, *old.returns])
    return same and all(argument.has_default_value() for argument in added)


@each_release
def test_ops_only_gain_trailing_defaults(program):
    for old in map(torch._C.parse_schema, stored(program, "schemas.txt").read_text().splitlines()):
        new = getattr(torch.ops.fastlinalg, old.name.split("::")[1]).default._schema
        assert is_extension(new, old), old.name


@pytest.mark.parametrize(
    "new", ["Tensor B, int k=1", "Tensor A, int k=2", "Tensor A, int k=1, *, int j"]
)
def test_other_changes_are_noticed(new):
    schemas = (f"f({arguments}) -> Tensor" for arguments in (new, "Tensor A, int k=1"))
    assert not is_extension(*map(torch._C.parse_schema, schemas))


@each_release
def test_a_released_program_gives_its_results(device, program):
    A, *expected = torch.load(stored(program, "expected.pt"), map_location=device)
    found = [program.with_gradient(f, A) for f in (program.Model(), program.the_rest)]
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("device", ["cpu", "emulator"], indirect=True)
@each_release
def test_a_stored_program_gives_its_results(device, program):
    A, expected, _ = torch.load(stored(program, "expected.pt"))
    module = torch.export.load(stored(program, "exported.pt2")).module()
    torch.testing.assert_close(program.with_gradient(module, A), expected)


def test_the_released_flags_of_the_benchmark():
    suites = "targets eigh-small eigh-large cholesky-small cholesky-large solve eigh-sweep "
    suites += "cholesky-sweep backward jitter foreach more"
    flags = "--shape 2x3 --dtype float64 --family rbf --kernels --host --json a --plot b"
    ops = "eigh eigvalsh foreach_eigh_gpt2 cholesky cholesky_jittered cholesky_solve "
    for op in (ops + "cholesky_solve_square eigh+backward cholesky+backward").split():
        assert (
            bench._parser(SUITES).parse_args(f"--suite {suites} --op {op} {flags}".split()).op == op
        )
