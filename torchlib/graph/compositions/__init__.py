"""ONNX ops written in terms of other ONNX ops, for the dtypes and opsets that lack them."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
