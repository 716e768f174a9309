"""The error for a call that the library does not serve."""


class Unsupported(RuntimeError):
    """A bad argument, or a device that a backend lacks. `override_torch` then asks torch."""


def refusal(op: str, cause: str) -> Unsupported:
    return Unsupported(f"fastlinalg.{op}: {cause}")
