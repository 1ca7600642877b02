"""Embeds sentences with all-MiniLM-L6-v2 on Dougong, and shows how alike they are.

The model (90 MB) is downloaded from Hugging Face on first use. This needs the packages
huggingface_hub and tokenizers, and for --check also onnxruntime.
"""

import argparse
import sys
from collections.abc import Sequence

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import dougong

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # what the model was made for
TOLERANCE = 1e-4

SENTENCES = (
    "The cat is asleep on the sofa.",
    "A kitten naps on the couch.",
    "Interlocking wooden brackets carry the weight of the temple's roof.",
    "The eaves of the shrine rest on joined blocks of timber.",
    "The compiler fuses several operators into one kernel.",
    "Merging the steps of a graph makes the program run faster.",
)


def load_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest sentence of each batch
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer


def tokenize(tokenizer: Tokenizer, sentences: Sequence[str]) -> dict[str, np.ndarray]:
    rows = tokenizer.encode_batch(list(sentences))
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def embed(session: dougong.InferenceSession, feeds: dict[str, np.ndarray]) -> np.ndarray:
    """For each sentence, the mean of its tokens' vectors, scaled to a length of one."""
    (tokens,) = session.run(None, feeds)
    sums = (tokens * feeds["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def show_similarities(sentences: Sequence[str], embeddings: np.ndarray) -> None:
    print("Cosine similarity of each pair:")
    for sentence, row in zip(sentences, embeddings @ embeddings.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in row), "", sentence)


def agrees_with_onnxruntime(
    session: dougong.InferenceSession, model: str, tokenizer: Tokenizer, sentences: Sequence[str]
) -> bool:
    """Compares every token's vector, on batches of several sizes and lengths.

    Padding is left out. No embedding uses its vectors, and they are so ill-conditioned that a
    float32 run of an empty sentence, padded to 256 tokens, is about 1e-4 from a float64 one.
    """
    import onnxruntime  # only the check needs it

    peer = onnxruntime.InferenceSession(model)
    paragraph = " ".join(sentences)
    batches = (sentences[:1], sentences, [paragraph], ["", paragraph * 4], [*sentences] * 5)
    print(
        f"\nLargest difference from ONNX Runtime, padding apart (at most {TOLERANCE:.0e} passes):"
    )
    differences = []
    for batch in batches:
        feeds = tokenize(tokenizer, batch)
        (ours,), (theirs,) = session.run(None, feeds), peer.run(None, feeds)
        difference = np.abs(ours - theirs)[feeds["attention_mask"] == 1].max()
        rows, length = feeds["input_ids"].shape
        print(f"{rows:3} x {length:3} tokens  {difference:.1e}")
        differences.append(difference)
    return all(difference <= TOLERANCE for difference in differences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--check", action="store_true", help="compare with ONNX Runtime")
    arguments = parser.parse_args()
    sentences = arguments.sentences

    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = load_tokenizer()
    session = dougong.InferenceSession(model)
    show_similarities(sentences, embed(session, tokenize(tokenizer, sentences)))
    if arguments.check and not agrees_with_onnxruntime(session, model, tokenizer, sentences):
        sys.exit("Dougong and ONNX Runtime disagree")


if __name__ == "__main__":
    main()
