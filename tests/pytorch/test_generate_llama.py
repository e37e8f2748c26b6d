"""kiln-generate on Llamas: SmolLM2, and small ones with random weights, as folders and as GGUF files."""

import json
import random
import shutil
from pathlib import Path

import gguf
import pytest
import torch
from harness import FULL
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from support import refusal, run
from test_generate import GENERATE, PROSE, TEXTS, check_generation
from tokenizers import Regex, Tokenizer, pre_tokenizers, processors
from transformers import (
    AutoModelForCausalLM,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "<|im_start|>user\nWhat is a kiln, in 25 words?<|im_end|>\n<|im_start|>assistant\n"
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


@pytest.fixture(scope="module")
def folder():
    return Path(
        snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors", "tokenizer.json"])
    )


def tokenizer_in(folder):
    """As its file has it. AutoTokenizer would not cut out SmolLM's digits."""
    return PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), eos_token="<|im_end|>")


def small_llama(folder, path, **changes):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 24,
    }
    sizes |= {
        "num_hidden_layers": 2,
        "vocab_size": 49152,
        "max_position_embeddings": 300,
        "initializer_range": 0.2,
    }
    model = LlamaForCausalLM(LlamaConfig(**sizes | changes)).eval()
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    model.save_pretrained(path)
    shutil.copyfile(folder / "tokenizer.json", path / "tokenizer.json")
    return model


def with_llama3_tokenizer(path):
    tokenizer = Tokenizer.from_file(str(path / "tokenizer.json"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    first = processors.TemplateProcessing(single="<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), first])
    tokenizer.model.ignore_merges = True
    tokenizer.save(str(path / "tokenizer.json"))


def add_byte_level_tokenizer(writer, folder, words):
    stored = json.loads((folder / "tokenizer.json").read_text())
    ids, added = stored["model"]["vocab"], {token["id"] for token in stored["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(words)
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in added else gguf.TokenType.NORMAL for i in range(len(ids))]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in stored["model"]["merges"]])


def to_gguf(model, folder, formats, words="smollm", architecture="llama", leave_out=None):
    """As llama.cpp's converter lays it out. The model is left with the weights that the file stands for."""
    c, path = model.config, folder / "model.gguf"
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(c.num_hidden_layers)
    writer.add_context_length(c.max_position_embeddings)
    writer.add_embedding_length(c.hidden_size)
    writer.add_feed_forward_length(c.intermediate_size)
    writer.add_head_count(c.num_attention_heads)
    writer.add_head_count_kv(c.num_key_value_heads)
    writer.add_key_length(c.head_dim)
    writer.add_layer_norm_rms_eps(c.rms_norm_eps)
    theta = c.rope_parameters["rope_theta"]
    writer.add_rope_freq_base(theta)
    if c.rope_parameters["rope_type"] == "llama3":
        usual = theta ** -(torch.arange(0, c.head_dim, 2) / c.head_dim)
        writer.add_tensor("rope_freqs.weight", (usual / model.model.rotary_emb.inv_freq).numpy())

    words(writer) if callable(words) else add_byte_level_tokenizer(writer, folder, words)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, c.num_hidden_layers)
    for i, (name, weight) in enumerate(model.named_parameters()):
        kind = gguf.GGMLQuantizationType[formats[i % len(formats)] if weight.ndim == 2 else "F32"]
        packed = gguf.quantize(weight.detach().numpy(), kind)
        weight.data = torch.tensor(gguf.dequantize(packed, kind))
        if "q_proj" in name or "k_proj" in name:
            packed = (
                packed.reshape(-1, 2, c.head_dim // 2, packed.shape[1]).swapaxes(1, 2).reshape(packed.shape)
            )
        if name != leave_out:
            writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), packed, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_smollm2(folder, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    check_generation(folder, model, tokenizer_in(folder), tmp_path, QUESTION, 24)
    if FULL:
        check_generation(
            to_gguf(model, Path(shutil.copytree(folder, tmp_path / "copy")), ["Q4_0"]),
            model,
            tokenizer_in(folder),
            tmp_path,
            QUESTION,
            24,
        )


@pytest.mark.parametrize("words", ["smollm", "llama-bpe"])
def test_tokens(folder, tmp_path, words):
    model = small_llama(folder, tmp_path)
    if words == "llama-bpe":
        with_llama3_tokenizer(tmp_path)
    draw = random.Random(0)
    pieces = [
        *"".join(TEXTS),
        *PROSE.split()[:200],
        *[" ", "'", "\n", "1"] * 30,
        "'LL",
        "<|im_end|>",
        "<|im",
        "<filename>",
    ]
    text = "".join([*TEXTS, QUESTION, PROSE, *draw.choices(pieces, k=100_000)])
    (tmp_path / "text").write_bytes(text.encode())
    expected = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(text).ids
    for source in (tmp_path, to_gguf(model, tmp_path, ["F16"], words)):
        printed = run(GENERATE, source, tmp_path / "text", "--file", "--tokenize").stdout
        assert list(map(int, printed.split())) == expected


@pytest.mark.parametrize("flags", [["--chunk", 7, "--check"], ["--backend", "vulkan"], ["--backend", "cuda"]])
def test_a_folder_with_scaled_positions(folder, tmp_path, flags):
    model = small_llama(folder, tmp_path, rope_parameters=dict(LLAMA3_ROPE), eos_token_id=[2, 0])
    with_llama3_tokenizer(tmp_path)
    check_generation(tmp_path, model, tokenizer_in(tmp_path), tmp_path, QUESTION, 3, *flags)


@pytest.mark.parametrize(
    ("formats", "changes", "flags"),
    [
        (["Q4_0", "Q8_0", "BF16"], {"rope_parameters": dict(LLAMA3_ROPE)}, []),
        (["Q8_0", "F16"], {"tie_word_embeddings": True}, ["--backend", "vulkan"]),
    ],
)
def test_a_gguf_file(folder, tmp_path, formats, changes, flags):
    model = small_llama(folder, tmp_path, **changes)
    check_generation(
        to_gguf(model, tmp_path, formats), model, tokenizer_in(folder), tmp_path, QUESTION, 3, *flags
    )


def test_perplexity_with_and_without_quantised_input(folder, tmp_path):
    model = small_llama(folder, tmp_path)
    path = to_gguf(model, tmp_path, ["Q4_0", "Q8_0"])
    tokens = torch.tensor([tokenizer_in(folder).encode(QUESTION)])
    expected = model(tokens, labels=tokens).loss.exp().item()
    exact, rounded = (
        float(run(GENERATE, path, QUESTION, "--perplexity", *flags).stdout)
        for flags in ([], ["--quantize-input"])
    )
    assert exact == pytest.approx(expected, rel=1e-4)
    assert rounded == pytest.approx(expected, rel=0.02)
    assert rounded != exact
    run(GENERATE, path, QUESTION, "--quantize-input", "--check", "--tokens", 2)
    assert "longer text" in refusal(GENERATE, path, "a", "--perplexity")


def test_invariant_logits(folder, tmp_path):
    model = small_llama(folder, tmp_path)
    prompt = " ".join(PROSE.split()[:70])
    check_generation(tmp_path, model, tokenizer_in(folder), tmp_path, prompt, 3, "--invariant")

    def bits(*flags, count=3):
        run(GENERATE, tmp_path, prompt, "--tokens", count, "--trace", tmp_path / "trace.safetensors", *flags)
        return load_file(tmp_path / "trace.safetensors")["logits"].view(torch.int32)

    assert not torch.equal(bits(), bits("--chunk", 1))
    expected = bits("--invariant")
    for flags in (["--chunk", 1], ["--chunk", 13, "--threads", 1], ["--backend", "cuda"]):
        assert torch.equal(bits("--invariant", *flags), expected), flags
    # With a longer cache.
    assert torch.equal(bits("--invariant", count=170)[:3], expected)


def test_sampling(folder, tmp_path):
    small_llama(folder, tmp_path, num_hidden_layers=1)

    def sample(seed):
        flags = ["--temperature", 0.5, "--top-k", 12, "--top-p", 0.8, "--seed", seed, "--tokens", 300]
        run(GENERATE, tmp_path, "a", *flags, "--trace", tmp_path / "trace.safetensors")
        trace = load_file(tmp_path / "trace.safetensors")
        return trace["tokens"][1:].long(), trace["logits"]

    tokens, scores = sample(1)
    assert torch.equal(sample(1)[0], tokens)
    assert not torch.equal(sample(2)[0], tokens)
    for warper in (TemperatureLogitsWarper(0.5), TopKLogitsWarper(12), TopPLogitsWarper(0.8)):
        scores = warper(None, scores)
    chances = scores.softmax(-1)
    assert (chances.gather(1, tokens[:, None]) > 0).all()
    # Each of the likeliest places is drawn as often as it should be, within four standard deviations.
    best, places = chances.topk(6)
    drawn = (places == tokens[:, None]).sum(0)
    assert ((drawn - best.sum(0)).abs() <= 4 * (best * (1 - best)).sum(0).sqrt()).all()


def test_what_is_not_such_a_llama(folder, tmp_path):
    model = small_llama(folder, tmp_path)
    for changes, said in [
        ({"architecture": "mamba"}, "general.architecture"),
        ({"words": "falcon"}, "tokeniser"),
        ({"leave_out": "model.layers.1.mlp.up_proj.weight"}, "blk.1.ffn_up.weight"),
    ]:
        assert said in refusal(GENERATE, to_gguf(model, tmp_path, ["F16"], **changes), "a")
    (tmp_path / "model.gguf").write_bytes((tmp_path / "model.gguf").read_bytes()[:-999])
    assert "truncated" in refusal(GENERATE, tmp_path / "model.gguf", "a")

    for name, changes, said in [
        ("config.json", {"rope_parameters": {"rope_type": "yarn"}}, "rope_type"),
        ("config.json", {"attention_bias": True}, "attention_bias"),
        ("config.json", {"num_key_value_heads": 4}, "k_proj"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "tokeniser"),
    ]:
        good = (tmp_path / name).read_text()
        (tmp_path / name).write_text(json.dumps(json.loads(good) | changes))
        assert said in refusal(GENERATE, tmp_path, "a")
        (tmp_path / name).write_text(good)
    for flag, value in [("--top-p", 1.5), ("--chunk", 0), ("--temperature", -1), ("--cpu", "abacus")]:
        assert str(value if flag == "--cpu" else flag) in refusal(GENERATE, tmp_path, "a", flag, value)
