"""The several names under which one elementwise function reaches a graph."""


def with_prim(name: str) -> tuple[str, str]:
    return f"aten::{name}", f"prims::{name}"


def with_scalar(name: str) -> tuple[str, str]:
    return f"aten::{name}.Tensor", f"aten::{name}.Scalar"


def with_scalar_and_prim(name: str) -> tuple[str, ...]:
    return *with_scalar(name), f"prims::{name}"
