"""Makes the demo's model, a tiny Mixtral that sorts eight digits, and an input for it.

It needs PyTorch: run `make fixtures`.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
import transformers

from zoo.export import strip_metadata
from zoo.workloads import sizes, with_experts

LENGTH = 8
HIDDEN = 32
STEPS = 1000
FOLDER = Path(__file__).parent


class Sorter(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        shape = sizes(layers=2, hidden=HIDDEN, heads=2, ffn=24, vocabulary=10, positions=LENGTH)
        config = transformers.MixtralConfig(
            **with_experts(shape, top=2, num_local_experts=4), initializer_range=0.1
        )
        self.mixtral = transformers.MixtralForCausalLM(config)
        self.places = torch.nn.Parameter(0.1 * torch.randn(LENGTH, HIDDEN))

    def scores(self, digits: torch.Tensor) -> torch.Tensor:
        """For each place, a score for each digit that may belong there."""
        embedded = self.mixtral.get_input_embeddings()(digits) + self.places
        no_mask = torch.zeros(1, 1, LENGTH, LENGTH)  # every place sees the later digits too
        return self.mixtral(inputs_embeds=embedded, attention_mask=no_mask, use_cache=False).logits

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
    model.mixtral.set_experts_implementation("batched_mm")  # the only one that exports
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
