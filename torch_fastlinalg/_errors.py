"""The error for a call that the library does not serve."""


class Unsupported(RuntimeError):
    """A bad argument, or a device without kernels. `override_torch` gives such calls to torch."""


def refusal(op: str, cause: str) -> Unsupported:
    return Unsupported(f"fastlinalg.{op}: {cause}")
