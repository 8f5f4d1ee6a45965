from torchlib.testing.cli import main

raise SystemExit(main())
