"""The Whisper recipe of the manual, on a small model with random weights."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

PAGE = Path(__file__).parents[2] / "docs" / "audio.md"
SPECIAL = "startoftranscript", "en", "transcribe", "notimestamps"


@pytest.mark.slow
def test_the_recipe_trains_on_what_whispers_own_collation_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start, *prefix = special = [f"<|{name}|>" for name in SPECIAL]
    tokens = [*sorted(ByteLevel.alphabet()), "<|endoftext|>", *special]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = transformers.WhisperTokenizer(vocabulary, [], extra_special_tokens=special)
    extractor, end = transformers.WhisperFeatureExtractor(), vocabulary["<|endoftext|>"]
    transformers.WhisperProcessor(extractor, tokenizer).save_pretrained("openai/whisper-tiny")
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    config = transformers.WhisperConfig(
        vocab_size=len(tokens),
        d_model=8,
        decoder_start_token_id=vocabulary[start],
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), end),
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
    )
    initial = transformers.WhisperForConditionalGeneration(config)
    initial.save_pretrained("openai/whisper-tiny")

    page = {}
    exec("\n".join(re.findall(r"^```py(?:thon)?\n(.*?)^```", PAGE.read_text(), re.M | re.S)), page)

    labels = tokenizer.convert_ids_to_tokens(page["batch"]["labels"][0].tolist())
    assert labels == [*prefix, *"AĠtone.", "<|endoftext|>"]
    sounds = [row["audio"] for row in page["clips"]]
    expected = extractor(sounds, sampling_rate=16_000)["input_features"]
    for mel in page["batch"]["input_features"]:
        assert any(np.allclose(mel, one, atol=1e-4) for one in expected)
    assert not torch.equal(page["model"].proj_out.weight, initial.proj_out.weight)
