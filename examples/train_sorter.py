"""Makes the demo's model, a two-layer BERT that sorts eight digits, and an input for it.

It needs PyTorch: run `make fixtures`.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
import transformers

from bench.export import strip_metadata
from bench.workloads import bert_config

LENGTH = 8
STEPS = 1200
FOLDER = Path(__file__).parent


class Sorter(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = bert_config(layers=2, hidden=32, heads=2, ffn=64, vocabulary=10, positions=LENGTH)
        config = transformers.BertConfig(
            **sizes,
            num_labels=10,
            pad_token_id=None,
            initializer_range=0.1,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
        )
        self.bert = transformers.BertForTokenClassification(config)

    def scores(self, digits: torch.Tensor) -> torch.Tensor:
        """For each place, a score for each digit that may belong there."""
        return self.bert(digits).logits

    def forward(self, digits: torch.Tensor) -> torch.Tensor:
        return self.scores(digits).argmax(dim=-1)


def random_digits(rows: int) -> torch.Tensor:
    return torch.randint(10, (rows, LENGTH))


def train(model: Sorter) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=8e-3, total_steps=STEPS)
    for _ in range(STEPS):
        digits = random_digits(64)
        scores = model.scores(digits).flatten(end_dim=1)
        loss = torch.nn.functional.cross_entropy(scores, digits.sort().values.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def export(model: Sorter, path: Path) -> None:
    program = torch.onnx.export(
        model,
        (random_digits(3),),
        output_names=["sorted"],
        dynamic_shapes={"digits": {0: "batch"}},
        verbose=False,
    )
    proto = program.model_proto
    strip_metadata(proto.graph)
    onnx.save(proto, path)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Sorter()
    train(model)
    model.eval()
    digits = random_digits(2000)
    correct = (model(digits) == digits.sort().values).all(dim=1)
    print(f"{correct.float().mean():.1%} of {len(digits)} new rows come out sorted")
    export(model, FOLDER / "sorter.onnx")
    np.save(FOLDER / "digits.npy", np.array([[3, 1, 4, 1, 5, 9, 2, 6]], np.int64))


if __name__ == "__main__":
    main()
