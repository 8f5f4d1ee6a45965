"""torch.linalg and its older aliases. docs/linear-algebra.md gives each method, its accuracy and its cost."""
