"""Runs torch's OpInfo samples with and without the override, in many ways, and prints what differs.

Importing the samples changes global state, so test_opinfo.py runs this in a process of its own.
"""

import contextlib
import itertools
import re
import sys
import warnings
from functools import partial

import torch
from support import GPUS, counted_runs, emulated
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import torch_fastlinalg as fl
from torch_fastlinalg import _override

REPLACED = [
    "linalg.cholesky",
    "linalg.cholesky_ex",
    "linalg.eigh",
    "linalg.eigvalsh",
    "linalg.qr",
    "linalg.svd",
    "linalg.svdvals",
    "linalg.solve_triangular",
    "cholesky_solve",
    "cholesky_inverse",
    "linalg.lu",
    "linalg.lu_factor",
    "linalg.lu_factor_ex",
    "linalg.lu_solve",
    "linalg.solve",
    "linalg.solve_ex",
    "linalg.inv",
    "linalg.inv_ex",
    "linalg.det",
    "linalg.slogdet",
    "linalg.pinv",
    "linalg.lstsq",
    "matrix_exp",
    "linalg.eig",
    "linalg.eigvals",
]
# torch builds these on them, or their derivatives.
BUILT_ON_THEM = [
    "cholesky",
    "qr",
    "svd",
    "svd_lowrank",
    "pca_lowrank",
    "pinverse",
    "norm",
    "triangular_solve",
    "lu",
    "lu_solve",
    "linalg.cond",
    "linalg.norm",
    "linalg.matrix_norm",
    "linalg.matrix_rank",
    "logdet",
    "linalg.matrix_power",
    "linalg.tensorinv",
    "linalg.tensorsolve",
]
FACTORS_BY_LU = ["lu", "linalg.lu", "linalg.lu_factor", "linalg.lu_factor_ex"]


class Case:
    def __init__(self, info, sample):
        self.info, self.sample = info, sample
        self.given = [x for x in (sample.input, *sample.args) if torch.is_tensor(x)]

    def __call__(self, *tensors, **options):
        rest = iter(tensors)
        given = (
            next(rest) if torch.is_tensor(x) else x for x in (self.sample.input, *self.sample.args)
        )
        return self.info.op(*given, **self.sample.kwargs, **options)

    def has_complex_pivots(self, result):
        """On CUDA, torch's backends pick those in different ways."""
        if self.info.name not in FACTORS_BY_LU or not (result.is_cuda and result.is_complex()):
            return False
        return result.numel() and self.sample.kwargs.get("pivot", (*self.sample.args, True)[0])

    def invariant(self, results):
        """What does not depend on the choice of signs and bases."""
        results = [x for x in tree_leaves(results) if torch.is_tensor(x)]
        if self.info.name == "linalg.eigh":
            w, V = results
            return [w, (V * w.sin().unsqueeze(-2)) @ V.mH]
        if self.info.name in ("linalg.eig", "linalg.eigvals"):  # They are in no order.
            w, *bases = results
            return [w.sin().sum(-1), *((V * w.sin().unsqueeze(-2)) @ V.mH for V in bases)]
        if self.info.name == "matrix_exp":  # torch's gradient is wrong for a huge cotangent.
            return [results[0] / (1 + results[0].abs().sum())]
        if self.info.name == "linalg.cholesky_ex":  # torch leaves a partial factor.
            return [results[0].where(results[1][..., None, None] == 0, 0), results[1]]
        if self.has_complex_pivots(results[0]):
            P, L, U = results if self.info.name == "linalg.lu" else torch.lu_unpack(*results[:2])
            return [P @ L @ U]
        if (
            self.info.name in ("svd", "linalg.svd", "svd_lowrank", "pca_lowrank")
            and results[0].numel()
        ):
            U, S, V = results
            V, n = V.mH if self.info.name == "linalg.svd" else V, S.shape[-1]
            return [S, (U.narrow(-1, 0, n) * S.sin().unsqueeze(-2)) @ V.narrow(-1, 0, n).mH]
        return results

    def smooth(self, *tensors):
        results = self.invariant(self(*tensors))
        return tuple(x for x in results if x.is_floating_point() or x.is_complex())

    def leaves(self):
        return [
            x.clone().requires_grad_(x.is_floating_point() or x.is_complex()) for x in self.given
        ]


def described(case, results):
    layouts = [(x.shape, x.stride() if x.numel() > 1 else None) for x in tree_leaves(results)]
    layouts = [[step for size, step in zip(a, b or a, strict=True) if size > 1] for a, b in layouts]
    return str(layouts), case.invariant(results)


def lazily(x, view):
    if view == "conj":
        return x.conj().resolve_conj().conj()
    return torch._neg_view(-x) if x.is_floating_point() or x.is_complex() else x


def gradients(function, leaves):
    results = function(*leaves)
    loss = sum(x.sin().real.sum() for x in results)
    wanted = [x for x in leaves if x.requires_grad]
    return results, torch.autograd.grad(loss, wanted, allow_unused=True)


def plainly(case):
    return described(case, case(*case.given))


def strided(case):
    spread = (torch.stack([x, x], -1)[..., 0] for x in case.given)
    columns = (x.mT.contiguous().mT if x.dim() > 1 else x for x in case.given)
    return described(case, case(*spread)), described(case, case(*columns))


def views(case):
    return [[lazily(x, view) for x in case.given] for view in ("conj", "neg")]


def of_views(case):
    return [case.invariant(case(*given)) for given in views(case)]


def in_a_mode(mode, case):
    given = views(case)
    with mode():
        results = [case(*tensors) for tensors in given]
    return list(map(case.invariant, results))


def in_a_subclass(case):
    results = (case(*(TwoTensor(x, x) for x in given)) for given in views(case))
    return [case.invariant(tree_map_only(TwoTensor, lambda x: x.b, x)) for x in results]


def into(make, case):
    outs = tree_map_only(torch.Tensor, make, case(*case.given))
    outs = tuple(outs) if isinstance(outs, tuple) else outs
    results = case(*case.given, out=outs)
    same = [a is b for a, b in zip(tree_leaves(results), tree_leaves(outs), strict=True)]
    return same, described(case, outs)


def backward(case):
    return gradients(case.smooth, case.leaves())


def backward_in_a_mode(case):
    with FlopCounterMode(display=False):
        return backward(case)


def checkpointed(case):
    context = partial(create_selective_checkpoint_contexts, [])
    function = partial(checkpoint, case.smooth, use_reentrant=False, context_fn=context)
    return gradients(function, case.leaves())


def compiled(case):
    torch.compiler.reset()
    function = torch.compile(case.smooth, backend="aot_eager")
    views = [lazily(x, "conj") for x in case.leaves()]
    return gradients(function, views), gradients(function, views)


def mapped(case):
    return torch.vmap(case.smooth, randomness="same")(*(torch.stack([x, x]) for x in case.given))


def overflowing(value, case):
    """`GradScaler` looks only at whether any gradient is not finite."""
    leaves = case.leaves()
    with torch.no_grad():
        leaves[0].fill_(value)
    unmasked = case.info.name == "linalg.cholesky_ex"
    function = (lambda A: case(A)[:1]) if unmasked else case.smooth
    return not all(x.isfinite().all() for x in gradients(function, leaves)[1] if x is not None)


def checked(case):
    def function(*tensors):
        return case.info.gradcheck_wrapper(case.smooth, *tensors)

    options = {"fast_mode": True, "check_batched_grad": True, "nondet_tol": 1e-9}
    checks = [
        torch.autograd.gradcheck,
        partial(torch.autograd.gradcheck, check_forward_ad=True, check_batched_forward_grad=True),
        partial(torch.autograd.gradgradcheck, check_fwd_over_rev=True),
    ]
    passed = []
    for check in checks:
        with contextlib.suppress(RuntimeError, NotImplementedError):
            passed.append(check(function, case.leaves(), **options))
    return passed


WAYS = {
    way.__name__: way
    for way in (plainly, strided, of_views, in_a_subclass, backward, backward_in_a_mode, mapped)
} | {
    "in_a_mode": partial(in_a_mode, partial(FlopCounterMode, display=False)),
    "inference": partial(in_a_mode, torch.inference_mode),
    "out": partial(into, torch.empty_like),
    "empty out": partial(into, lambda x: x.new_empty(0)),
    "resized out": partial(into, lambda x: x.new_empty(x.numel() + 1)),
    "strided out": partial(into, lambda x: x.new_empty(*x.shape, 2)[..., 0]),
    "integer out": partial(into, lambda x: torch.empty_like(x, dtype=torch.int64)),
    "conjugate out": partial(into, lambda x: torch.empty_like(x).conj()),
    "NaN": partial(overflowing, torch.nan),
    "Inf": partial(overflowing, torch.inf),
    "checkpointed": checkpointed,
}
SLOW_WAYS = {"compiled": compiled, "gradcheck": checked}
# In these ways torch itself can lose a lazy flag. Its result is then no reference.
TWINS = dict.fromkeys(["in_a_mode", "in_a_subclass"], of_views)
TWINS |= dict.fromkeys(["backward_in_a_mode", "checkpointed"], backward)
TWINS["compiled"] = lambda case: (backward(case),) * 2


def observed(way, case):
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outcome = way(case)
        except Exception as error:
            outcome = error
    resizes = sum("was resized" in str(warning.message) for warning in caught)
    return outcome, resizes


def difference(name, stock, ours, tolerance):
    (expected, warned), (found, warns) = stock, ours
    if isinstance(expected, Exception):
        # Where torch lacks a derivative or a batching rule, it is no fault to have one.
        is_ours_too = type(found) is type(expected) and (
            name == "Inf" or str(found) == str(expected)
        )
        return None if is_ours_too or name in SLOW_WAYS else f"{found!r:.200} for {expected!r:.200}"
    if isinstance(found, Exception) or warns != warned:
        return f"{found!r:.300} with {warns} warnings for {warned}"
    if name == "gradcheck":
        return None if len(found) >= len(expected) else f"passes {len(found)} of {len(expected)}"
    for a, b in itertools.zip_longest(tree_leaves(found), tree_leaves(expected)):
        if not torch.is_tensor(b):
            if a != b:
                return f"{a} for {b}"
        elif (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"{a.dtype} {a.shape} for {b.dtype} {b.shape}"
        elif b.numel() and b.isfinite().all():
            a, b = (x.detach().to(torch.complex128) for x in (a, b))
            if not (a - b).abs().max() <= tolerance * (1 + b.abs().max()):
                return f"values off by {(a - b).abs().max():.3g} of {b.abs().max():.3g}"
    return None


def loses_nan(case, way, stock, ours):
    """Some of torch's LUs take NaN for a zero pivot. They then raise, or give a determinant of 0."""
    by_lu = re.search(r"\blu|det|\b(tensor)?(inv|solve)(_ex)?$|power|cond", case.info.name)
    if way not in ("NaN", "Inf") or ours is not True or not by_lu:
        return False
    return stock is False or re.search("is singular|is zero", str(stock))


def refused(info, device):
    """Its error inputs, and its first sample with each operand made wrong."""
    if info.error_inputs_func:
        yield from (Case(info, error.sample_input) for error in info.error_inputs(device))
    sample = next(x for x in info.sample_inputs(device, torch.float64) if x.input.numel() > 1)
    faults = [torch.Tensor.long, torch.Tensor.half, torch.flatten, torch.sum, torch.neg]
    faults.append(lambda x: x[..., 1:])
    for i, fault in itertools.product(range(len(Case(info, sample).given)), faults):
        case = Case(info, sample)
        if fault is torch.neg and not case.given[i].is_floating_point():
            continue  # On CUDA torch would follow such pivots out of its memory.
        case.given[i] = fault(case.given[i])
        yield case


def reaches_us(runs, case):
    if case.sample.kwargs.get("driver") in ("gelsd", "gelss", "gelsy"):  # CUDA has none of these.
        return False
    runs.clear()
    with fl.override_torch():
        observed(backward, case)
    return bool(runs)


def comparisons(device, dtype, each, runs, share):
    """For each op: so many of the samples that reach our kernels, and a quarter for slow ways."""
    for info in [info for info in op_db if info.name in REPLACED + BUILT_ON_THEM][share]:
        if not info.supports_dtype(dtype, device):
            continue
        torch.manual_seed(0)
        cases = [Case(info, x) for x in info.sample_inputs(device, dtype)]
        count = each if info.name in REPLACED else -(-each // 3)
        shuffled = (cases[i] for i in torch.randperm(len(cases)).tolist())
        chosen = list(itertools.islice(filter(partial(reaches_us, runs), shuffled), count))
        assert chosen or info.name not in REPLACED, info.name
        yield from ((case, "plainly", plainly) for case in cases)
        if dtype is torch.float64 and info.name in REPLACED:
            yield from ((case, "plainly", plainly) for case in refused(info, device))
        yield from ((case, *way) for case in chosen for way in WAYS.items())
        slow = dtype.to_real() is torch.float64
        if slow and (device == "cuda" or info.name in REPLACED or not dtype.is_complex):
            few = chosen[: -(-count // 4)]
            yield from ((case, *way) for case in few for way in SLOW_WAYS.items())


def main(device, dtype, each, share=slice(None)):
    _override._DISPATCH_KEY, count = device.upper(), 0
    tolerance = 10 * torch.finfo(dtype).eps ** 0.5
    with counted_runs(device) as runs:
        for case, name, way in comparisons(device, dtype, each, runs, share):
            # On CUDA, torch would square the exponential of Inf without end.
            endless = (device, case.info.name, name) == ("cuda", "matrix_exp", "Inf")
            stock = (True, 0) if endless else observed(way, case)
            if name in TWINS and difference(
                name, plain := observed(TWINS[name], case), stock, tolerance
            ):
                if case.info.name not in REPLACED or isinstance(stock[0], NotImplementedError):
                    continue
                stock = plain
            with fl.override_torch():
                ours = observed(way, case)
            found = difference(name, stock, ours, tolerance)
            if found and not loses_nan(case, name, stock[0], ours[0]):
                shapes = [tuple(x.shape) for x in case.given]
                options = {k: v for k, v in case.sample.kwargs.items() if not torch.is_tensor(v)}
                print(f"DIFFERS: {case.info.full_name} {shapes} {options}, {name}: {found}")
            count += 1
    print(f"Compared {count}")


if __name__ == "__main__":
    place, dtype, each = sys.argv[1], getattr(torch, sys.argv[2]), int(sys.argv[3])
    part, parts = map(int, sys.argv[4:] or (0, 1))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with emulated(GPUS["h100"]) if place == "emulator" else contextlib.nullcontext():
        main("cuda" if place == "cuda" else "cpu", dtype, each, slice(part, None, parts))
