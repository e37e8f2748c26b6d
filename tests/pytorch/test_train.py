"""kiln-train against PyTorch, on the UCI handwritten digits."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from harness import FULL
from safetensors.torch import load_file
from support import IR_EVAL, ROOT, code_blocks, refusal, run, run_console, save
from torch.nn import functional

TRAIN = IR_EVAL.with_name("kiln-train")


@dataclass
class Run:
    printed: str
    weights: Path
    trace: dict

    @property
    def accuracy(self):
        return float(re.search(r"([\d.]+)%\n\Z", self.printed)[1])


def train(data, folder, *flags):
    weights, trace = folder / "weights.safetensors", folder / "trace.safetensors"
    return Run(run(TRAIN, data, "-o", weights, "--trace", trace, *flags).stdout, weights, load_file(trace))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "digits.safetensors"
    run(sys.executable, ROOT / "docs/examples/train/digits.py", path)
    return path


@pytest.fixture(scope="module")
def usual(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("usual"))


def load_network(result, monkeypatch):
    """By the manual's code."""
    monkeypatch.chdir(result.weights.parent)
    names = {}
    exec(code_blocks("train.md", "python")[0], names)
    return names["network"]


def check_against_pytorch(result, data, monkeypatch):
    """The accuracy that it printed, and its first 50 losses."""
    digits, trace = load_file(data), result.trace
    network = load_network(result, monkeypatch)
    held_out = trace["held_out"]
    assert len(held_out.unique()) == len(digits["labels"]) // 5
    assert not torch.isin(trace["batches"], held_out).any()
    is_right = network(digits["images"][held_out]).argmax(1) == digits["labels"][held_out]
    assert result.accuracy == pytest.approx(100 * is_right.double().mean().item(), abs=0.006)

    network.load_state_dict({name: trace[name] for name in network.state_dict()})
    optimizer = torch.optim.AdamW(network.parameters())
    losses = []
    for chosen, rate in zip(trace["batches"][:50], trace["rates"][:50].tolist(), strict=True):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        logits = network(digits["images"][chosen])
        loss = functional.cross_entropy(logits, digits["labels"][chosen], label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    assert len(losses) == 50
    torch.testing.assert_close(trace["losses"][:50], torch.stack(losses), rtol=0, atol=1e-3)


def test_it_follows_pytorch_and_learns(usual, data, monkeypatch):
    check_against_pytorch(usual, data, monkeypatch)
    assert usual.accuracy >= 97
    assert usual.printed.count("epoch") == 20


@pytest.mark.parametrize("threads", [1, 2])
def test_runs_give_the_same_bits(usual, data, tmp_path, threads):
    again = train(data, tmp_path, "--threads", threads)
    assert again.weights.read_bytes() == usual.weights.read_bytes()
    assert again.printed == usual.printed


@pytest.mark.parametrize("seed", range(1, 11 if FULL else 2))
def test_other_seeds_on_unscaled_pixels(usual, data, tmp_path, seed):
    digits = load_file(data)
    raw = save({**digits, "images": 16 * digits["images"]}, tmp_path / "raw.safetensors")
    result = train(raw, tmp_path, "--seed", seed)
    assert result.accuracy >= 97
    assert not result.trace["held_out"].equal(usual.trace["held_out"])


def test_on_vulkan(data, tmp_path, monkeypatch):
    result = train(data, tmp_path, "--backend", "vulkan", *([] if FULL else ["--epochs", 3]))
    check_against_pytorch(result, data, monkeypatch)
    assert result.accuracy >= (97 if FULL else 90)


@pytest.mark.parametrize(("count", "flags"), [(5, ["--epochs", 50]), (1797, ["--epochs", 1, "--batch", 27])])
def test_other_sizes(data, tmp_path, monkeypatch, count, flags):
    some = save({name: x[:count] for name, x in load_file(data).items()}, tmp_path / "some.safetensors")
    check_against_pytorch(train(some, tmp_path, *flags), some, monkeypatch)


def test_a_profile_names_the_ops_and_changes_no_weight(usual, data, tmp_path):
    profiled = train(data, tmp_path, "--profile")
    assert re.search(r"%.* network\.cpp:\d+ .*conv2d_backward", profiled.printed)
    assert profiled.weights.read_bytes() == usual.weights.read_bytes()


def test_the_manual(tmp_path):
    """The figures depend on the processor's vectors, so only the words are compared."""
    for block in code_blocks("train.md", "console"):
        for printed, shown in run_console(block, tmp_path):
            pattern = re.sub(r"\d+\\\.\d+", r"[\\d.]+", re.escape(shown)).replace(r"\.\.\.", "(?s:.*)")
            assert re.fullmatch(pattern, printed)


IMAGES, LABELS = torch.ones(10, 1, 8, 8), torch.arange(10)


@pytest.mark.parametrize(
    ("tensors", "said"),
    [
        ({"images": IMAGES}, "labels"),
        ({"labels": LABELS}, "images"),
        ({"images": IMAGES.double(), "labels": LABELS}, "f64[10, 1, 8, 8]"),
        ({"images": IMAGES[:, 0], "labels": LABELS}, "f32[10, 8, 8]"),
        ({"images": IMAGES, "labels": LABELS.int()}, "i32[10]"),
        ({"images": IMAGES, "labels": LABELS[:9]}, "i64[9]"),
        ({"images": IMAGES, "labels": LABELS[0]}, "i64[]"),
        ({"images": IMAGES, "labels": LABELS + 1}, "labels[9] is 10"),
        ({"images": IMAGES, "labels": LABELS - 100}, "labels[0] is -100"),
        ({"images": IMAGES / 0, "labels": LABELS}, "images[0]"),
        ({"images": IMAGES[:4], "labels": LABELS[:4]}, "too few"),
        ({"images": IMAGES[:0], "labels": LABELS[:0]}, "too few"),
    ],
)
def test_bad_data(tmp_path, tensors, said):
    report = refusal(TRAIN, save(tensors, tmp_path / "bad.safetensors"), "-o", tmp_path / "weights")
    assert said in report
    assert "digits.py" in report
    assert not (tmp_path / "weights").exists()


def test_bad_arguments_leave_the_old_weights(data, tmp_path):
    old = tmp_path / "old.safetensors"
    old.write_text("old weights")
    cases = [
        ([data], "--output is required"),
        ([tmp_path / "absent", "-o", old], "digits.py"),
        ([data, "-o", ""], "-o"),
        ([data, "-o", tmp_path], "is a folder"),
        ([data, "-o", tmp_path / "absent/weights"], "does not exist"),
        ([data, "-o", data], "would replace the data"),
        ([data, "-o", old, "--trace", old], "--trace"),
        ([data, "-o", old, "--epochs", 0], "--epochs"),
        ([data, "-o", old, "--batch", 0], "--batch"),
        ([data, "-o", old, "--rate", "nan"], "--rate"),
        ([data, "-o", old, "--speed"], "--speed"),
    ]
    for words, said in cases:
        assert said in refusal(TRAIN, *words)
    assert "lower --rate" in refusal(TRAIN, data, "-o", old, "--rate", 1e30, status=1)
    assert old.read_text() == "old weights"
    assert list(tmp_path.iterdir()) == [old]
