"""A custom op with a sound translation, and unsound ones to plant. Also a module for `--load`."""

import os
import signal
import time

import torch

from torchlib import UnsupportedError
from torchlib.authoring import TFloat, cast, const, op, require
from torchlib.testing import opinfo


@torch.library.custom_op("harness::triple", mutates_args=())
def triple(x: torch.Tensor, fault: str) -> torch.Tensor:
    return x * 3


triple.register_fake(lambda x, fault: torch.empty_like(x))


def translate(x: TFloat, fault: str) -> TFloat:
    match fault:
        case "value":
            return x * 3.001
        case "float32":
            return cast(cast(x, torch.float32) * 3, x.dtype)
        case "nan":
            return op.Where(op.IsNaN(x), 0, x * 3)
        case "baked size":
            return op.Slice(x * 3, [0], [4], [0])
        case "baked check":
            require(x.size(0) == 4, "four rows")
        case "empty":
            return op.Gather(x, 0) * 0 + x * 3
        case "refusal":
            raise UnsupportedError("not <today> & \x00 </script>")
        case "bug":
            raise KeyError("oops")
        case "runtime":
            return op.Gather(x, cast(x[:, 0], torch.int64) * const(0) + 99)
        case "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        case "hang":
            time.sleep(3600)
    return x * 3


def planted(*faults, name="triple"):
    """An OpInfo with one sample for each fault. "" is none."""
    dtypes = ["bfloat16", "float32", "float64"]
    return opinfo(name, triple, lambda make: [(make(4, 3), fault) for fault in faults], dtypes)


OPINFOS = [
    planted("", "", name="triple.sound"),
    planted("", "value", name="triple.wrong"),
    planted("", "refusal", name="triple.refused"),
    planted("runtime", name="triple.runtime"),
    planted("baked size", name="triple.baked"),
]
