"""Fetches MiniLM's public files into a folder, and writes what sentence-transformers gives for some sentences."""

import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "Hello",
    "A cat sleeps on the warm mat.",
    "A dog barks at the old gate.",
    "The kitten is napping on a rug.",
    "Interest rates rose by half a point in March, which surprised most economists.",
    "How do I share one CUDA context between many threads?",
    "Crème brûlée costs 7 € in Zürich, and 東京 is far away.",
    # Past the 128 tokens at which the published tokenizer cuts, and within the model's 256.
    " ".join(f"On day {day} the ship sailed further north." for day in range(1, 19)),
]


def main(folder: Path) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "xenova-minilm.onnx")
    model = SentenceTransformer(NAME, device="cpu")
    lines = []
    for text, vector in zip(SENTENCES, model.encode(SENTENCES, normalize_embeddings=True), strict=True):
        ids = " ".join(map(str, model.tokenizer(text)["input_ids"]))
        lines.append(f"{ids}|{' '.join(f'{value:.7f}' for value in vector)}|{text}\n")
    # This one is last, since it marks the folder as complete.
    (folder / "expected.txt").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
