"""Ops that rearrange a tensor by its shape alone."""
