import pytest
import torch

from torchlib.authoring import temporary_registrations


@pytest.fixture(autouse=True)
def _isolated():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with temporary_registrations():
        yield
