"""kiln-generate against transformers: on distilgpt2, and on a small GPT-2 with random weights."""

# ruff: noqa: RUF001

import json
import os
import random
import re
import shutil
import sys
import unicodedata
from pathlib import Path

import pytest
import torch
from harness import FULL
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from support import IR_EVAL, ROOT, code_blocks, refusal, run, run_console, save
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

GENERATE = IR_EVAL.with_name("kiln-generate")
MODEL = "distilbert/distilgpt2"
FILES = [
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "merges.txt",
]
END = "<|endoftext|>"
PROSE = (ROOT / "LICENSE").read_text()
TEXTS = [
    "Hello, world!",
    "naïve café, Ångström, São Paulo, and e\u0301 with its accent apart",
    "日本語のテキスト、中文，한국어",
    "Привет, мир. Γειά σου. مرحبا بالعالم שלום नमस्ते สวัสดี",
    "🔥 👩‍👩‍👧‍👦 🇯🇵 👍🏽 ❤️ 1️⃣",
    "I'm sure it's what they've said, and we'll see; DON'T, he'd, you're, 'tis, l'eau, it\u2019s, ''s",
    "  two, and   three    spaces \t tabs\n\n\nlines \r\n and at the end   ",
    "\u00a0no-break\u2003em\u3000wide\u200bzero\u0085next\u2028line\x0b\x0c\x1c\x1f \ufeff\u180e",
    "3.14159 1,000,000 ½ ² Ⅷ ٣ ৭ 0x1F 1e-5",
    "x = a[i++] << 2; // <|endoftext| |endoftext|> <|ENDOFTEXT|>",
    f"{END}first {END} second{END}{END}\n",
    "\x00\x01\x7f \ufffd \uffff \U0010ffff",
    "",
]


@pytest.fixture(scope="module")
def folder():
    return Path(snapshot_download(MODEL, allow_patterns=FILES))


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def model(folder):
    return AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture
def small(folder, tmp_path):
    """Its sizes fill no vector, and what it prints is mostly not UTF-8."""
    config = GPT2Config(n_layer=2, n_head=3, n_embd=30, n_inner=50, n_positions=40, initializer_range=0.3)
    model = GPT2LMHeadModel(config).eval()
    model.transformer.wte.weight.data[94:188] *= 3  # The bytes from 0xA1 on.
    model.save_pretrained(tmp_path / "small")
    shutil.copy(folder / "tokenizer.json", tmp_path / "small")
    return tmp_path / "small", model


def check_tokens(folder, tokenizer, tmp_path, texts):
    """One run takes them all: the token that ends a text keeps them apart."""
    (tmp_path / "text").write_bytes(END.join(texts).encode())
    ours = list(map(int, run(GENERATE, folder, tmp_path / "text", "--file", "--tokenize").stdout.split()))
    at = 0
    for text, expected in zip(texts, tokenizer(texts)["input_ids"], strict=True):
        assert ours[at : at + len(expected)] == expected, ascii(text[:200])
        at += len(expected) + 1
    assert at == len(ours) + 1


def check_generation(folder, model, tokenizer, tmp_path, prompt, count, *flags):
    trace = tmp_path / "trace.safetensors"
    command = [GENERATE, folder, "--tokens", count, "--trace", trace, *flags, "--", prompt]
    run("bash", "-c", '"$@" >"$0"', tmp_path / "printed", *command)
    given = torch.tensor([tokenizer.encode(prompt or END)])
    settings = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(given, attention_mask=torch.ones_like(given), max_new_tokens=count, **settings)
    ours = load_file(trace)
    assert ours["tokens"].tolist() == expected.sequences[0].tolist()
    torch.testing.assert_close(ours["logits"], torch.cat(expected.logits), rtol=0, atol=1e-3)
    new = expected.sequences[0, given.shape[1] :]
    text = tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    assert (tmp_path / "printed").read_bytes().decode() == text + "\n"
    return new


def test_tokens_of_hard_texts(folder, tokenizer, tmp_path):
    check_tokens(
        folder, tokenizer, tmp_path, [*TEXTS, PROSE, "a" * 100_000, " " * 100_000 + "x", "ab1" * 9999]
    )


def test_tokens_of_random_texts(folder, tokenizer, tmp_path):
    draw = random.Random(0)
    pieces = [*"".join(TEXTS), *PROSE.split()[:200], *[" ", "'", "\n"] * 30, "'ll", "'re", "'ve", END]
    texts = ["".join(draw.choices(pieces, k=draw.randrange(30))) for _ in range(5000)]
    check_tokens(folder, tokenizer, tmp_path, texts)


def test_tokens_of_every_character(folder, tokenizer, tmp_path):
    """A contraction or a space that follows shows which class it is in."""
    known = [c for c in map(chr, range(sys.maxunicode)) if unicodedata.category(c) not in ("Cn", "Cs", "Co")]
    chosen = known if FULL else known[:13_000] + known[13_000::17]
    check_tokens(folder, tokenizer, tmp_path, [f"a{c}'s 1{c}'t  {c}" for c in chosen])


def test_the_tokenisers_other_files(folder, tokenizer, tmp_path):
    older, newer = tmp_path / "older", tmp_path / "newer"
    tokenizer.save_pretrained(newer)
    older.mkdir()
    for name in ("config.json", "model.safetensors"):
        (newer / name).symlink_to(folder / name)
    for name in ("config.json", "model.safetensors", "vocab.json"):
        (older / name).symlink_to(folder / name)
    (older / "merges.txt").write_bytes((folder / "merges.txt").read_bytes().replace(b"\n", b"\r\n"))
    for each in (older, newer):
        check_tokens(each, tokenizer, tmp_path, TEXTS)


def test_64_tokens(folder, model, tokenizer, tmp_path):
    prompt = "The café's owner wrote 日本語 🔥 on the wall, and said:  \"I'd"
    assert len(check_generation(folder, model, tokenizer, tmp_path, prompt, 64)) == 64


@pytest.mark.parametrize(("length", "count"), [(256, 8), *[(1000, 25)] * FULL])
def test_a_long_prompt(folder, model, tokenizer, tmp_path, length, count):
    prompt = tokenizer.decode(tokenizer.encode(" ".join(PROSE.split()))[:length])
    check_generation(folder, model, tokenizer, tmp_path, prompt, count, "--threads", 1)


def test_on_vulkan(folder, model, tokenizer, tmp_path):
    """Lavapipe takes the table of tokens in two parts. " gazed" is in the second."""
    prompt = "She gazed at the fire in the kiln, and"
    assert max(tokenizer.encode(prompt)) * 768 * 4 > 128 << 20
    check_generation(folder, model, tokenizer, tmp_path, prompt, 64 if FULL else 4, "--backend", "vulkan")


def test_the_reference_finds_no_fault(folder, model, tokenizer, tmp_path):
    check_generation(folder, model, tokenizer, tmp_path, "Once upon a", 2, "--check")


@pytest.mark.parametrize(
    ("prompt", "count", "backend"),
    [("", 40, "cpu"), ("- " + "a " * 17, 22, "cpu"), ("One, two", 38, "vulkan"), ("One, two", 38, "cuda")],
)
def test_another_gpt2_to_its_last_position(small, tokenizer, tmp_path, prompt, count, backend):
    check_generation(*small, tokenizer, tmp_path, prompt, count, "--backend", backend)
    assert f"--tokens {count} or less" in refusal(GENERATE, small[0], "--tokens", count + 1, "--", prompt)


def test_a_sharded_checkpoint(small, tokenizer, tmp_path):
    path, model = small
    (path / "model.safetensors").unlink()
    model.save_pretrained(path, max_shard_size="20KB")
    assert len(list(path.glob("model-*.safetensors"))) > 2
    check_generation(path, model, tokenizer, tmp_path, "One, two", 4)


def test_it_stops_at_the_end_of_the_text(small, tokenizer, tmp_path):
    path, model = small
    model.transformer.ln_f.bias.data += 1
    model.transformer.wte.weight.data[tokenizer.eos_token_id] = 9
    model.half().float()
    save({name: x.half() for name, x in model.transformer.state_dict().items()}, path / "model.safetensors")
    assert check_generation(path, model, tokenizer, tmp_path, "Hello", 9).tolist() == [tokenizer.eos_token_id]


def test_a_profile_follows_the_same_text(folder):
    plain, profiled = (
        run(GENERATE, folder, "One, two,", "--tokens", 3, *flags).stdout for flags in ([], ["--profile"])
    )
    assert profiled.startswith(plain)
    assert "attention" in profiled.partition("The last token:")[2]


def test_the_manual(tmp_path):
    fetch = re.search(r"`(hf download .*) FOLDER`", refusal(GENERATE, tmp_path, "Hello"))[1]
    blocks = code_blocks("generate.md", "console")
    assert fetch in blocks[0]
    for block in blocks:
        for printed, shown in run_console(block, tmp_path):
            assert printed == shown or not shown


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "PROMPT is required"),
        (["a", "b"], "not expected"),
        (["a", "--tokens", "-1"], "--tokens"),
        (["a", "--tokens", "many"], "--tokens"),
        (["a", "--tokens", 2**31 - 1], "--tokens 1024 or less"),
        (["a", "--tokens", 2**40], "--tokens"),
        (["a", "--threads", "-2"], "--threads"),
        (["a", "--backend", "abacus"], "abacus"),
        (["a", "--trace", "no/such/folder"], "does not exist"),
        (["no/such/file", "--file"], "cannot read"),
        (["word " * 1100], "shorten the prompt"),
    ],
)
def test_bad_arguments(folder, words, said):
    assert said in refusal(GENERATE, folder, *words)


@pytest.mark.parametrize(
    "text", [b"caf\xe9", b"abc\x80", b"abc\xc0\xaf", b"abc\xed\xa0\x80", b"abc\xf0\x9f\x94"]
)
def test_a_prompt_that_is_not_utf8(folder, text):
    assert "not UTF-8, at byte 4" in refusal(GENERATE, folder, os.fsdecode(text))


def test_bad_folders(small, tmp_path):
    path, _ = small
    good = {file.name: file.read_bytes() for file in path.iterdir()}
    weights = load_file(path / "model.safetensors")

    def config(**changes):
        return json.dumps(json.loads(good["config.json"]) | changes).encode()

    def only(tensors):
        return save(tensors, tmp_path / "other.safetensors").read_bytes()

    cases = [
        *((name, None, f"no {name}") for name in ("config.json", "model.safetensors", "tokenizer.json")),
        ("config.json", b"", "empty"),
        ("config.json", b"[1]", "config.json"),
        ("config.json", b"{", "config.json"),
        ("config.json", config(model_type="bert"), "model_type"),
        ("config.json", config(activation_function="relu"), "activation_function"),
        ("config.json", config(n_head=0), "n_head"),
        ("config.json", config(n_head=4), "n_head"),
        ("config.json", config(n_embd="30"), "n_embd"),
        ("config.json", config(n_embd=60), "wte.weight"),
        ("config.json", config(n_layer=3), "h.2."),
        ("config.json", config(layer_norm_epsilon=-1), "layer_norm_epsilon"),
        ("config.json", config(vocab_size=300, eos_token_id=0), "a token that the model lacks"),
        ("tokenizer.json", good["tokenizer.json"][:5000], "tokeniser"),
        ("tokenizer.json", b'{"model": {"vocab": {"a": 0}, "merges": []}}', "tokeniser"),
        ("model.safetensors", good["model.safetensors"][:-1], "truncated"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.safetensors", only({"x": torch.ones(1)}), "wte.weight"),
        ("model.safetensors", only({name: x.int() for name, x in weights.items()}), "floats"),
    ]
    for name, contents, said in cases:
        (path / name).unlink()
        if contents is not None:
            (path / name).write_bytes(contents)
        report = refusal(GENERATE, path, "Hello")
        assert said in report
        assert f"hf download {MODEL}" in report
        (path / name).write_bytes(good[name])
