"""Special functions. docs/special-functions.md gives their methods and accuracy."""
