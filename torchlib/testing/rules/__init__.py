"""Judges, repairs, skips and xfails, one family of ops a module. Each module lists them in `RULES`."""
