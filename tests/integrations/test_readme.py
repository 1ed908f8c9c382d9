import io
import re
from pathlib import Path

import pyarrow as pa
from PIL import Image
from transformers import AutoTokenizer

import feedline as fl


def test_the_first_screen(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sales = fl.range(5000).map_batches(lambda n: {"sold": n % 2, "price": n / 2, "stock": n})
    sales.write_parquet("sales/part")
    Image.new("RGB", (40, 30), "red").save(photo := io.BytesIO(), "JPEG")
    for number in range(256):
        save(photo.getvalue(), f"photos/{number % 2}/{number}.jpg")
    lines = b'{"text": "%s"}\n' % (b"word " * 3000) * 16
    save(pa.compress(lines, "zstd", asbytes=True), "web/a.jsonl.zst")

    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    names = {"tokenizer": AutoTokenizer.from_pretrained("openai-community/gpt2")}
    exec(re.search(r"^```py\n(.*?)^```", readme, re.M | re.S)[1], names)
    assert names["batch"]["x"].shape == (4096, 2)
    assert next(iter(names["loader"]))["image"].shape == (256, 224, 224, 3)
    assert next(iter(names["text"]))["input_ids"].shape == (64, 1024)
