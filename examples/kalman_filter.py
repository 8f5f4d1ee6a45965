"""Export one step of a Kalman filter, with its Cholesky solve, for any number of tracks."""

import math

import torch

import torchlib


class KalmanFilter(torch.nn.Module):
    """Follows points in the plane at constant velocity. The state is (x, y, dx, dy), and (x, y) is seen."""

    def __init__(self, noise: float = 0.5) -> None:
        super().__init__()
        self.register_buffer("motion", torch.eye(4) + torch.diag(torch.ones(2), 2))
        self.register_buffer("motion_noise", 0.01 * torch.eye(4))
        self.register_buffer("sensor", torch.eye(2, 4))
        self.register_buffer("sensor_noise", noise**2 * torch.eye(2))

    def forward(
        self, mean: torch.Tensor, covariance: torch.Tensor, seen: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The next mean and covariance, and the log-likelihood of what was seen."""
        mean = mean @ self.motion.T
        covariance = self.motion @ covariance @ self.motion.T + self.motion_noise
        surprise = (seen - mean @ self.sensor.T)[..., None]
        root = torch.linalg.cholesky(self.sensor @ covariance @ self.sensor.T + self.sensor_noise)
        gain = torch.cholesky_solve(self.sensor @ covariance, root).mT
        distance = torch.linalg.solve_triangular(root, surprise, upper=False).square().sum((-2, -1))
        likelihood = -distance / 2 - root.diagonal(0, -2, -1).log().sum(-1) - math.log(2 * math.pi)
        return mean + (gain @ surprise)[..., 0], covariance - gain @ self.sensor @ covariance, likelihood


def prior(tracks: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.zeros(tracks, 4), torch.eye(4).repeat(tracks, 1, 1)


def main() -> None:
    torch.manual_seed(0)
    model = KalmanFilter().eval()
    program = torchlib.export(model, (*prior(3), torch.zeros(3, 2)), dynamic_shapes=[{0: "tracks"}] * 3)
    for tracks in (1, 50):
        velocity = torch.randn(tracks, 2)
        actual = expected = prior(tracks)
        for time in range(1, 21):
            seen = velocity * time + 0.5 * torch.randn(tracks, 2)
            actual, expected = program(*actual[:2], seen), model(*expected[:2], seen)
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        error = (actual[0][:, 2:] - velocity).abs().mean()
        print(f"Tracks: {tracks}. Matches PyTorch for 20 steps, and finds the velocities to {error:.2f}")


if __name__ == "__main__":
    main()
