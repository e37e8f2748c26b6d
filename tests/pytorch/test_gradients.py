"""Derived gradients against PyTorch's autograd, and a program as a PyTorch op."""

import sys

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F  # noqa: N812
from support import IR_EVAL, ROOT

sys.path[:0] = [str(IR_EVAL.parents[1] / "python"), str(ROOT / "tools")]

import kiln  # noqa: E402
from bench.gradients import CASES  # noqa: E402
from kiln.torch import custom_op  # noqa: E402

SCAN = ROOT / "tools/bench/kernels/selective_scan.kir"
STEP = """program step {
  param n: u32
  param rate: f64 = 0.5
  buffer x: read f64[n]
  buffer state: read_write f64[n]
  buffer pairs: write f64[n / 2]
  buffer sign: write i32[n]
  kernel main workgroup(8) groups(ceil_div(n, 8)) {
    let i = global_id.x
    if i >= n { return }
    state[i] = tanh(state[i]) * rate + x[i]
    sign[i] = x[i] < 0 ? -1 : 1
    if i < n / 2 { pairs[i] = x[2 * i] * x[2 * i + 1] }
  }
}"""
scan = custom_op(kiln.read_kir(SCAN, overrides={"F": "f64", "states": 3}))
step = custom_op(kiln.parse(STEP))


def normal(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def scan_inputs(tokens=5):
    return normal((2, tokens, 4), (2, tokens, 4), (3, 4), (2, tokens, 3), (2, tokens, 3))


@pytest.mark.parametrize("backend", ["reference", "cpu", "vulkan"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_kernels_gradient_is_autograds(case, backend):
    inputs = case.inputs(*case.small)
    exact = {name: x.double().requires_grad_() if x.is_floating_point() else x for name, x in inputs.items()}
    results = case.in_torch(**exact)
    seeds = {f"grad_{name}": torch.randn(y.shape) for name, y in results.items()}
    torch.autograd.backward(list(results.values()), [seed.double() for seed in seeds.values()])
    derived = kiln.gradient(case.program())
    given = inputs | seeds
    found = (
        kiln.evaluate(derived, **given)
        if backend == "reference"
        else kiln.Device(backend).compile(derived)(**given)
    )
    expected = {f"grad_{name}": x.grad for name, x in exact.items() if x.is_floating_point()}
    assert found.keys() == expected.keys()
    for name, x in expected.items():
        torch.testing.assert_close(
            torch.from_dlpack(found[name]).double(), x, rtol=0, atol=2e-5 * x.abs().max().item()
        )


@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_a_half_gradient_is_added_up_in_f32(name, dtype):
    text = """program spread { type F = f32; buffer x: read F[1]; buffer y: write F[4096]
      kernel k workgroup(64) groups(64) { y[global_id.x] = x[0] } }"""
    derived = kiln.gradient(kiln.parse(text, overrides={"F": name}))
    found = kiln.evaluate(derived, x=torch.ones(1, dtype=dtype), grad_y=torch.ones(4096, dtype=dtype))
    assert torch.from_dlpack(found["grad_x"]).item() == 4096


def test_a_custom_op_passes_pytorchs_checks():
    for op, arguments in [(scan, scan_inputs()), (step, [*normal(5, 5), 0.25]), (step, normal(4, 4))]:
        torch.library.opcheck(op, tuple(arguments))
        torch.autograd.gradcheck(op, tuple(arguments), nondet_tol=1e-12)


def test_a_custom_op_works_under_compile():
    def loss(*inputs):
        return scan(inputs[0] * 2, *inputs[1:]).square().sum()

    compiled = torch.compile(loss, fullgraph=True, dynamic=True)
    for tokens in (5, 7):
        inputs = scan_inputs(tokens)
        torch.testing.assert_close(
            torch.autograd.grad(compiled(*inputs), inputs[:3]), torch.autograd.grad(loss(*inputs), inputs[:3])
        )


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.state = torch.nn.Parameter(torch.randn(6, dtype=torch.float64))

    def forward(self, x):
        return F.mse_loss(step(x, self.state)[0], torch.zeros_like(x))


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(5):
        optimizer.zero_grad()
        (sum(model(x) for x in batches) / len(batches)).backward()
        optimizer.step()
    return next(model.parameters()).detach()


BATCHES = [torch.linspace(-1, end, 6, dtype=torch.float64) for end in (0, 2)]


def train_one_rank(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    torch.save(
        train(torch.nn.parallel.DistributedDataParallel(Model()), [BATCHES[rank]]), folder / f"{rank}.pt"
    )
    dist.destroy_process_group()


def test_two_processes_train_as_one_does(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2)
    expected = train(Model(), BATCHES)
    assert not torch.allclose(expected, Model().state)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
