"""Python's control flow and built-in functions on dynamic sizes and values, as rewritten code calls them."""
