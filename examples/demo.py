"""Export a small transformer with dynamic sizes, run it in ONNX Runtime, and compare it with PyTorch."""

import time

import torch

import torchlib


class Tagger(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(1000, 64)
        self.norm = torch.nn.LayerNorm(64)
        self.projection = torch.nn.Linear(64, 3 * 64)
        self.head = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 9))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(tokens)
        query, key, value = self.projection(self.norm(hidden)).split(64, dim=-1)
        hidden += torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.head(hidden)


def main() -> None:
    torch.manual_seed(0)
    model, started = Tagger().eval(), time.perf_counter()
    program = torchlib.export(
        model, (torch.randint(1000, (2, 8)),), dynamic_shapes=({0: "batch", 1: "length"},)
    )
    print(f"Exported {len(program.model.graph)} nodes in {time.perf_counter() - started:.2f} s")
    for shape in [(2, 8), (1, 1), (5, 300)]:
        tokens = torch.randint(1000, shape)
        (actual,), expected = program(tokens), model(tokens).detach()
        torch.testing.assert_close(actual, expected)
        print(f"Tokens {shape}: matches PyTorch, largest difference {(actual - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
