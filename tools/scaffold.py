"""Print a typed starting point for an op, from its schema."""

import argparse
from collections.abc import Sequence

from torchlib import RegistrationError
from torchlib.authoring.scaffold import scaffold


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.scaffold", description=__doc__)
    parser.add_argument("op", help="such as lerp.Tensor or aten::lerp.Tensor")
    try:
        print(scaffold(parser.parse_args(arguments).op))
    except RegistrationError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
