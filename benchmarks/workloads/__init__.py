"""Each module has `WORKLOADS`: by name, a function from `n` to a function or module and its inputs.

`n(large, small)` chooses a size. The axes that it decides are the ones exported as dynamic.
"""
