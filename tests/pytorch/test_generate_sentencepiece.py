"""kiln-generate with SentencePiece's BPE, on a vocabulary that the `tokenizers` library trains here."""

import json
import random

import gguf
import pytest
import torch
from safetensors.torch import load_file
from support import refusal, run
from test_generate import GENERATE, PROSE, TEXTS
from test_generate_llama import to_gguf
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import MistralConfig, MistralForCausalLM

SPACE = "\u2581"
SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


@pytest.fixture(scope="module")
def pieces():
    """In the order in which they were learnt, and then the characters, as SentencePiece lists them."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    texts = [*PROSE.splitlines(), *TEXTS[:4] * 5]
    trained.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=900, show_progress=False))
    learnt = sorted(trained.get_vocab(), key=lambda piece: (len(piece) == 1, trained.token_to_id(piece)))
    return [*SPECIAL, *BYTES, *learnt]


def save_tokenizer(pieces, path, scheme):
    """With the merges that `transformers` derives from a SentencePiece model."""
    ids = {piece: i for i, piece in enumerate(pieces)}
    cuts = [(piece[:cut], piece[cut:]) for piece in pieces[259:] for cut in range(1, len(piece))]
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    if scheme in ("llama2", "bare"):
        steps = [normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)]
        tokenizer.normalizer = normalizers.Sequence(steps) if scheme == "llama2" else steps[1]
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence([decoders.Replace(SPACE, " "), decoders.ByteFallback()])
    tokenizer.save(str(path / "tokenizer.json"))
    return tokenizer


def small_mistral(pieces, path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = MistralConfig(
        **sizes, num_hidden_layers=1, vocab_size=len(pieces), sliding_window=600, initializer_range=0.2
    )
    model = MistralForCausalLM(config).eval()
    model.lm_head.weight.data[:259] = 0  # It prints whole characters.
    model.save_pretrained(path)
    return model


def gguf_of(model, pieces, path, space=True):
    def add_tokenizer(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(pieces)
        writer.add_token_scores([-float(i) for i in range(len(pieces))])
        kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
        writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (len(pieces) - len(kinds)))
        if not space:
            writer.add_add_space_prefix(False)

    return to_gguf(model, path, ["F32"], add_tokenizer)


@pytest.mark.parametrize("scheme", ["llama2", "bare", "first", "always", "never"])
def test_tokens(pieces, tmp_path, scheme):
    model, tokenizer = small_mistral(pieces, tmp_path), save_tokenizer(pieces, tmp_path, scheme)
    sources = [tmp_path]
    if scheme in ("llama2", "bare"):
        sources.append(gguf_of(model, pieces, tmp_path, space=scheme == "llama2"))
    parts = [*"".join(TEXTS), *PROSE.split()[:400], *[" "] * 300, *[*SPECIAL, SPACE, "<0x41>", "<s"] * 9]
    mixed = "".join([*TEXTS, PROSE, *random.Random(0).choices(parts, k=30_000)])
    for text in (mixed, "", " ", " the", f"{SPACE}the", "<s>the</s> the", "\nthe"):
        (tmp_path / "text").write_bytes(text.encode())
        for source in sources:
            printed = run(GENERATE, source, tmp_path / "text", "--file", "--tokenize").stdout
            assert list(map(int, printed.split())) == tokenizer.encode(text).ids, ascii(text[:20])


@pytest.mark.parametrize(
    "prompt", ["The Licensor 🔥 shall", "\x01" * 252], ids=["text", "more tokens than bytes"]
)
def test_generation(pieces, tmp_path, prompt):
    model, tokenizer = small_mistral(pieces, tmp_path), save_tokenizer(pieces, tmp_path, "llama2")
    given = torch.tensor([tokenizer.encode(prompt).ids])
    settings = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(given, attention_mask=torch.ones_like(given), max_new_tokens=4, **settings)
    for source in (tmp_path, gguf_of(model, pieces, tmp_path)):
        printed = run(
            GENERATE, source, prompt, "--tokens", 4, "--trace", tmp_path / "trace.safetensors"
        ).stdout
        logits = load_file(tmp_path / "trace.safetensors")["logits"]
        torch.testing.assert_close(logits, torch.cat(expected.logits), rtol=0, atol=1e-3)
        assert printed == tokenizer.decode(expected.sequences[0, -4:].tolist()) + "\n"


def test_what_is_refused(pieces, tmp_path):
    model = small_mistral(pieces, tmp_path)
    save_tokenizer(pieces, tmp_path, "first")
    assert "only 600" in refusal(GENERATE, tmp_path, "a", "--tokens", 700)
    good = json.loads((tmp_path / "tokenizer.json").read_text())
    for changes in (
        {"normalizer": {"type": "NFKC"}},
        {"pre_tokenizer": good["pre_tokenizer"] | {"split": True}},
    ):
        (tmp_path / "tokenizer.json").write_text(json.dumps(good | changes))
        assert "not of the kind" in refusal(GENERATE, tmp_path, "a")
    lacking = ["<0xG0>" if piece == "<0xF0>" else piece for piece in pieces]
    assert "some byte" in refusal(GENERATE, gguf_of(model, lacking, tmp_path), "a")
