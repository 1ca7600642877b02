"""Real text for the real encoders: a batch of sentences, padded to the longest as a server pads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zoo.architectures import Feeds

MINILM = "Xenova/all-MiniLM-L6-v2"

QUERY = "temples and earthquakes"
SENTENCES = (
    "Interlocking wooden brackets carry the weight of the roof down to the columns, and since they "
    "are held together without glue or nails, the whole frame can sway in an earthquake, lose the "
    "energy of each shock to friction in its joints, and still be standing a thousand years after "
    "the carpenters went home.",
    "The train to the coast leaves at ten past nine.",
    "She kept the receipt, although she knew that the shop had closed for good in the spring.",
    "Please reset my password.",
    "Bread rises because yeast turns sugar into carbon dioxide, which the gluten traps in "
    "thousands of small bubbles.",
    "Is the museum open on Mondays?",
    "The committee postponed its vote until the auditors had explained why the figures for the "
    "third quarter differed so much from those in the annual report.",
    "A kitten naps on the couch.",
    "Heavy rain is expected in the north tonight, with a risk of flooding near the rivers.",
    "The battery lasts two days, but the screen scratches far too easily.",
    "Most of the pagodas that have been lost were destroyed by fire or lightning, and hardly any "
    "by the shaking of the ground.",
    "Thanks, that fixed it!",
    "Take one tablet twice a day with food, and see your doctor if the pain lasts over a week.",
    "The goalkeeper saved two penalties in the last ten minutes.",
    "When the glacier retreated it left behind a long, narrow lake, a ridge of gravel on which the "
    "village now stands, and boulders the size of houses scattered over the fields.",
    "How long should I boil an egg?",
    "The tenant must give two months' notice in writing before the end of the lease.",
    "Our flight was cancelled, so we spent the night on the floor of the terminal.",
    "The compiler fuses several operators into one kernel, so that their results never leave the "
    "cache.",
    "Prices rose by three percent last year.",
    "Bees tell each other where the flowers are by dancing on the comb, and the angle of the dance "
    "gives the direction relative to the sun.",
    "I ordered the blue one and received a green one.",
    "The columns stand loose on their stone bases, so they can rock and slide without breaking.",
    "He learned the violin at sixty, and played in the town's orchestra until he was ninety-one.",
    "Turn left after the bridge.",
    "The library will be closed for repairs from June to September; books may be returned at the "
    "town hall, and no fines will be charged in that time.",
    "Water boils at a lower temperature on a mountain because the air presses on it less.",
    "The ending was predictable, but the acting made up for it.",
    "Which vaccines do I need before travelling to Brazil?",
    "After the update the application crashes whenever I open a file with an accent in its name.",
    "Tomatoes need six hours of sun and plenty of water.",
    "The treaty ended the war, but it left the disputed border to a commission that never met.",
)


def real_minilm() -> Path:
    """The published ONNX file of all-MiniLM-L6-v2, which gives a vector for each token."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MINILM, "onnx/model.onnx"))


def tokenize(repository: str, texts: Sequence[str | tuple[str, str]] = SENTENCES) -> Feeds:
    """A BERT's feeds. A reranker takes pairs of a query and a passage."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(list(texts))
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def pooled(tokens: np.ndarray, feeds: Feeds) -> np.ndarray:
    """For each sentence, the mean of its tokens' vectors, scaled to a length of one."""
    sums = (tokens * feeds["attention_mask"][..., None].astype(tokens.dtype)).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)
