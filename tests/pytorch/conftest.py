import pytest
import torch
from support import Kiln


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["reference", "cpu", "vulkan"])
def kiln(request, tmp_path):
    return Kiln(request.param, tmp_path)
