"""Random ops. They match PyTorch in distribution: the runtime has a generator of its own."""
