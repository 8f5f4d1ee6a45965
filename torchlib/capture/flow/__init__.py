"""Python's control flow and built-in functions on dynamic sizes and values, for rewritten functions to call."""
