import sys

from torchlib.cli import main

sys.exit(main())
