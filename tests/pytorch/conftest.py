import os

import pytest
import torch

pytest.register_assert_rewrite("harness", "support")

from harness import BACKENDS, Kiln  # noqa: E402

# The tools would otherwise keep compiled code in the user's home.
os.environ["KILN_CACHE_DIR"] = ""

# The tensors are small, and PyTorch's idle threads would spin while kiln runs.
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=BACKENDS)
def kiln(request, tmp_path):
    return Kiln(request.param, tmp_path)


@pytest.fixture
def reference(tmp_path):
    return Kiln("reference", tmp_path)
