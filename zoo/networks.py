"""Each kind of workload in PyTorch, with plain tensors for arguments and results."""

import inspect
from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
import transformers

from zoo import architectures
from zoo.architectures import PAST, Workload

Tensors = Mapping[str, torch.Tensor]


class Network(torch.nn.Module):
    """Takes a workload's inputs and gives its outputs, in their order."""

    loader: ClassVar[type]  # the Auto class of `transformers`
    options: ClassVar[Mapping[str, object]] = {}

    def __init__(self, workload: Workload, experts: str) -> None:
        super().__init__()
        self.inputs = list(workload.example())
        is_speech = architectures.reads_sound(workload)
        loader = transformers.AutoModelForSpeechSeq2Seq if is_speech else self.loader
        options = {"attn_implementation": workload.attention, **self.options}
        if workload.has_experts:
            options["experts_implementation"] = experts
        if workload.pretrained:
            model = loader.from_pretrained(workload.pretrained, **options)
        else:
            config = transformers.AutoConfig.for_model(workload.family, **workload.config)
            model = loader.from_config(config, **options)
            randomize(model)
        self.add_module(workload.family, model)  # the names in the file start with this
        self.to(getattr(torch, workload.dtype)).eval()

    @property
    def model(self) -> torch.nn.Module:
        return next(self.children())

    @property
    def cache_name(self) -> str:
        """Older versions of `transformers` have the longer name, and ignore an unknown keyword."""
        has_new_name = "cache" in inspect.signature(self.model.forward).parameters
        return "cache" if has_new_name else "past_key_values"

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.compute(dict(zip(self.inputs, tensors, strict=True))))

    def compute(self, inputs: Tensors) -> Sequence[torch.Tensor]:
        return [self.model(**inputs).logits]


class Encoder(Network):
    loader = transformers.AutoModel
    options: ClassVar = {"add_pooling_layer": False}

    def compute(self, inputs: Tensors) -> Sequence[torch.Tensor]:
        return [self.model(**inputs).last_hidden_state]


class TextClassifier(Network):
    loader = transformers.AutoModelForSequenceClassification


class LanguageModel(Network):
    loader = transformers.AutoModelForCausalLM

    def compute(self, inputs: Tensors) -> Sequence[torch.Tensor]:
        return [self.model(**inputs, use_cache=False).logits]


class ImageClassifier(Network):
    loader = transformers.AutoModelForImageClassification


class CausalDecoder(Network):
    loader = transformers.AutoModelForCausalLM

    def compute(self, inputs: Tensors) -> Sequence[torch.Tensor]:
        cache = gather_cache(inputs)
        text = {name: tensor for name, tensor in inputs.items() if not name.startswith(PAST)}
        logits = self.model(**text, **{self.cache_name: cache}, use_cache=True).logits
        return [logits, *flatten_cache(cache)]


class SourceEncoder(Network):
    loader = transformers.AutoModelForSeq2SeqLM

    def compute(self, inputs: Tensors) -> Sequence[torch.Tensor]:
        # A step of the decoder fills the cache. The exporter drops the rest of that step.
        batch = next(iter(inputs.values())).shape[0]
        token = torch.zeros(batch, 1, dtype=torch.int64)
        result = self.model(**inputs, decoder_input_ids=token, use_cache=True)
        cache = result[self.cache_name].cross_attention_cache
        return [result.encoder_last_hidden_state, *flatten_cache(cache)]


class TargetDecoder(Network):
    loader = transformers.AutoModelForSeq2SeqLM

    def compute(self, inputs: Tensors) -> Sequence[torch.Tensor]:
        own, cross = gather_cache(inputs, "decoder."), gather_cache(inputs, "encoder.")
        batch, _, length, _ = cross.layers[0].keys.shape
        # With its keys and values in the cache, only the shape of the encoder's output is read.
        source = torch.zeros(batch, length, self.model.config.hidden_size)
        logits = self.model(
            decoder_input_ids=inputs["input_ids"],
            attention_mask=inputs.get("encoder_attention_mask"),
            encoder_outputs=transformers.modeling_outputs.BaseModelOutput(source),
            use_cache=True,
            **{self.cache_name: transformers.EncoderDecoderCache(own, cross)},
        ).logits
        return [logits, *flatten_cache(own)]


NETWORKS: Mapping[type[Workload], type[Network]] = {
    architectures.Encoder: Encoder,
    architectures.TextClassifier: TextClassifier,
    architectures.LanguageModel: LanguageModel,
    architectures.ImageClassifier: ImageClassifier,
    architectures.CausalDecoder: CausalDecoder,
    architectures.SourceEncoder: SourceEncoder,
    architectures.TargetDecoder: TargetDecoder,
}


def gather_cache(inputs: Tensors, part: str = "") -> transformers.DynamicCache:
    past = [tensor for name, tensor in inputs.items() if name.startswith(PAST) and part in name]
    return transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))


def flatten_cache(cache: transformers.DynamicCache) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


@torch.no_grad()
def randomize(model: torch.nn.Module) -> None:
    """Seeds every weight. Biases of zero and scales of one would be folded by the exporter."""
    generator = torch.Generator().manual_seed(0)
    for module in model.modules():
        is_convolution = isinstance(module, torch.nn.Conv1d | torch.nn.Conv2d)
        for name, weight in module.named_parameters(recurse=False):
            is_scale = "Norm" in type(module).__name__ and name == "weight"
            # Matrices keep the variance of their input, so that attention is far from uniform.
            fan_in = weight[0].numel() if is_convolution else weight.shape[-1]
            spread = fan_in**-0.5 if weight.ndim > 1 else 0.1
            weight.normal_(1.0 if is_scale else 0.0, spread, generator=generator)


def build(workload: Workload, experts: str = "batched_mm") -> Network:
    """Of the ways in which `transformers` computes experts, only the default here exports."""
    return NETWORKS[type(workload)](workload, experts)
