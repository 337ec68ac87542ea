"""Writes what published models' own libraries give for some texts: python make_real_answers.py OUT

Each model gets a file in OUT/real, in the format of a folder's expected.json, which make_folders.py describes.
OUT/minilm-float16 is all-MiniLM-L6-v2 at half its size, for a machine with no network, with the original's answers.
"""

import json
import sys
from pathlib import Path

from sentence_transformers import SentenceTransformer

from folders.answers import answers_of
from folders.parts import LONG, PAIRS, SPACED, TEXTS, UNICODE, Case

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
AWKWARD = (
    "Angela Merkel met Ren\u00e9e in S\u00e3o Paulo, and didn't like it at all!",
    "\u039f\u0394\u03a5\u03a3\u03a3\u0395\u03a5\u03a3 Stra\u00dfe \u041f\u0440\u0438\u0432\u0435\u0442",
    "\u0645\u0631\u062d\u0628\u0627\u200f \u05e9\u05dc\u05d5\u05dd \u0928\u092e\u0938\u094d\u0924\u0947",
    "\ud55c\uad6d\uc5b4 \u1112\u1161\u11ab \u304c\u304b\u3099 \uff76\uff9e \u0e2a\u0e27\u0e31\u0e2a\u0e14\u0e35",
    "\U0001f469\u200d\U0001f469\u200d\U0001f467 \U0001f1ef\U0001f1f5 \u2764\ufe0f \U0001d400 \u00bd x\u00b2",
    "\ufeffone\u2028two\u3000three\u0085four\x1ffive\ue000",
    "[CLS] [SEP] [MASK] [PAD] <s> </s> <mask> <pad> <unk>",
)
SHORT = (*TEXTS, *UNICODE, *SPACED, *AWKWARD)
PAST_THE_LIMIT = " ".join([LONG] * 9)
ALL = (*SHORT, PAST_THE_LIMIT)
ALL_PAIRS = (*PAIRS, *zip(AWKWARD, reversed(AWKWARD), strict=True), ("tea", ""), ("Who sells tea?", PAST_THE_LIMIT))
MODELS = {
    MINILM: Case("embed", ALL),
    "sentence-transformers/all-mpnet-base-v2": Case("embed", ALL),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": Case("embed", ALL),
    "intfloat/e5-small-v2": Case("embed", ALL),
    "cross-encoder/ms-marco-MiniLM-L6-v2": Case("rerank", ALL_PAIRS),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": Case("classify", ALL),
    "dslim/bert-base-NER": Case("classify_tokens", SHORT),
}


def main(out: Path) -> None:
    (out / "real").mkdir(parents=True, exist_ok=True)
    for name, case in MODELS.items():
        expected = json.dumps({"task": case.task, **answers_of(name, case)}, allow_nan=False) + "\n"
        (out / "real" / f"{name.partition('/')[2]}.json").write_text(expected, encoding="utf-8")
        if name == MINILM:
            SentenceTransformer(name, device="cpu").half().save(str(out / "minilm-float16"), create_model_card=False)
            (out / "minilm-float16/expected.json").write_text(expected, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
