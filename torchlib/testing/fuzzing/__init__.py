"""A seeded fuzzer of small whole programs. See docs/testing.md."""
