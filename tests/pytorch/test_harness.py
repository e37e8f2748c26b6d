"""The harness fails what it should."""

import pytest
import torch
from harness import Draw, Kiln, Peer, Trial
from support import FLOATS


@pytest.mark.parametrize("dtype", FLOATS.values(), ids=FLOATS)
def test_the_rule_allows_8_ulp_where_pytorch_is_exact(dtype):
    peer = Peer(lambda x: {"out": -x["input"]}, {"input": torch.tensor([-1.5, 0], dtype=dtype)})
    ulp = torch.finfo(dtype).eps
    peer.judge("out", torch.tensor([1.5, 8 * ulp], dtype=dtype), ulps=8)
    for wrong in (9 * ulp, torch.nan, torch.inf):
        with pytest.raises(AssertionError):
            peer.judge("out", torch.tensor([1.5, wrong], dtype=dtype), ulps=8)


def test_a_wrong_gradient_fails(tmp_path):
    draw = Draw("f32", 1)
    trial = Trial(lambda a, b: a + 2 * b - b.detach(), {"lhs": draw.integers((5,), 0, 9, torch.float32)})
    trial.inputs["rhs"] = trial.inputs["lhs"] + 1
    with pytest.raises(AssertionError, match="grad_rhs"):
        Kiln("reference", tmp_path).hold("add", trial)
