import pytest

from tests.harness import faults
from torchlib import torch_op


@pytest.fixture
def triple():
    """Registers the custom op for one test, so that tests of the whole registry do not see it."""
    torch_op("harness::triple", trace_only=True)(faults.translate)
