"""Runs Python on tensors that hold no data, and translates each ATen call as it is made."""
