import pathlib
import runpy

import torch

from tests.helpers import assert_matches


def test_kalman_filter():
    runpy.run_path(pathlib.Path(__file__).parents[2] / "examples" / "kalman_filter.py", run_name="__main__")


def test_gaussian_process_regression():
    def posterior(x, y, queries):
        kernel = lambda a, b: torch.exp(-(a[:, None] - b).square().sum(-1) / 2)
        covariance = kernel(x, x) + 1e-4 * torch.eye(x.shape[0], dtype=x.dtype)
        root, cross = torch.linalg.cholesky(covariance), kernel(x, queries)
        weights = torch.cholesky_solve(y[:, None], root)[:, 0]
        variance = 1 - torch.linalg.solve_triangular(root, cross, upper=False).square().sum(0)
        return weights @ cross, variance, -(y @ weights + torch.logdet(covariance)) / 2

    def data(points, queries):
        x = torch.randn(points, 2, dtype=torch.float64)
        return x, x.sum(-1).sin(), torch.randn(queries, 2, dtype=torch.float64)

    axes = [{0: "points"}, {0: "points"}, {0: "queries"}]
    assert_matches(posterior, data(6, 4), data(70, 9), data(1, 1), data(0, 3), dynamic=axes, tolerance=1e-8)


def test_rigid_alignment():
    def align(source, target):
        """Kabsch's algorithm. The last axis is flipped where the best fit would be a reflection."""
        from_centre, to_centre = source.mean(1, keepdim=True), target.mean(1, keepdim=True)
        u, _, vh = torch.linalg.svd((source - from_centre).mT @ (target - to_centre))
        u = torch.cat([u[..., :2], u[..., 2:] * torch.linalg.det(u @ vh)[:, None, None]], -1)
        return u @ vh, to_centre - from_centre @ u @ vh

    def clouds(batch, points, depth=1.0):
        source = torch.randn(batch, points, 3) * torch.tensor([3.0, 2.0, depth])
        return source, source @ torch.linalg.qr(torch.randn(batch, 3, 3)).Q + torch.randn(batch, 1, 3)

    axes, planar = [{0: "batch", 1: "points"}] * 2, clouds(3, 20, depth=0.0)
    assert_matches(align, clouds(2, 30), clouds(9, 100), planar, dynamic=axes, tolerance=1e-4)
