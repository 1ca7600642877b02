"""Dougong and its peers behind one interface: some sequences, which all grow by as many tokens."""

import ctypes
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

import dougong
from bench.language import files

LLAMA_CPP, GENAI = "llama.cpp", "ONNX Runtime GenAI"

Tokens = Sequence[Sequence[int]]  # a row for each sequence


class Engine(Protocol):
    def extend(self, tokens: Tokens) -> np.ndarray:
        """Each sequence's last logits."""

    def truncate(self, length: int) -> None: ...


class Dougong:
    def __init__(
        self, path: Path, threads: int, sequences: int = 1, quantize: str | None = None
    ) -> None:
        self.model = dougong.LanguageModel(path, threads=threads, quantize=quantize)
        self.sequences = [self.model.sequence() for _ in range(sequences)]

    def extend(self, tokens: Tokens) -> np.ndarray:
        return self.model.step(list(zip(self.sequences, tokens, strict=True)))

    def truncate(self, length: int) -> None:
        for sequence in self.sequences:
            sequence.truncate(length)

    def all_logits(self, text: Sequence[int]) -> np.ndarray:
        return self.model.sequence().extend(text, logits="all")


class LlamaCpp:
    """A setting that is None keeps llama.cpp's default."""

    def __init__(
        self,
        path: Path,
        threads: int,
        sequences: int = 1,
        capacity: int = 512,
        *,
        repack: bool | None = None,
        flash: bool | None = None,
        watch: "ExpertCounter | None" = None,
    ) -> None:
        self.api = api = files.llama_cpp()
        self.sequences, self.length = sequences, 0

        settings = api.llama_model_default_params()
        if repack is not None:
            settings.use_extra_bufts = repack
        self.model = api.llama_model_load_from_file(bytes(path), settings)
        if not self.model:
            raise SystemExit(f"{LLAMA_CPP} could not load {path}")
        self.vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self.model))

        settings = api.llama_context_default_params()
        settings.n_ctx = settings.n_batch = sequences * 256 * math.ceil(capacity / 256)
        settings.n_seq_max = sequences
        settings.n_threads = settings.n_threads_batch = threads
        if flash is not None:
            settings.flash_attn_type = flash
        if watch:
            settings.cb_eval = watch.callback
        self.context = api.llama_init_from_model(self.model, settings)
        self.batch = api.llama_batch_init(settings.n_batch, 0, 1)

    def __del__(self) -> None:
        if self.model:
            self.api.llama_batch_free(self.batch)
            self.api.llama_free(self.context)
            self.api.llama_model_free(self.model)

    def decode(self, tokens: Tokens, wanted: int) -> np.ndarray:
        """The logits of each sequence's last `wanted` tokens."""
        batch, count = self.batch, len(tokens[0])
        batch.n_tokens = len(tokens) * count
        for sequence, row in enumerate(tokens):
            for offset, token in enumerate(row):
                i = sequence * count + offset
                batch.token[i], batch.pos[i] = token, self.length + offset
                batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence
                batch.logits[i] = offset >= count - wanted
        if status := self.api.llama_decode(self.context, batch):
            raise SystemExit(f"llama_decode failed with {status}")
        self.length += count
        logits = self.api.llama_get_logits(self.context)
        return np.ctypeslib.as_array(logits, (len(tokens) * wanted, self.vocabulary)).copy()

    def extend(self, tokens: Tokens) -> np.ndarray:
        return self.decode(tokens, 1)

    def truncate(self, length: int) -> None:
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), -1, length, -1)
        self.length = length

    def all_logits(self, text: Sequence[int]) -> np.ndarray:
        self.truncate(0)
        return self.decode([text], len(text))

    def copy_cache_from(self, other: "LlamaCpp") -> None:
        """The two must agree in `flash`, which decides the cache's layout."""
        for sequence in range(self.sequences):
            size = self.api.llama_state_seq_get_size(other.context, sequence)
            state = (ctypes.c_uint8 * size)()
            self.api.llama_state_seq_get_data(other.context, state, size, sequence)
            if not self.api.llama_state_seq_set_data(self.context, state, size, sequence):
                raise SystemExit(f"{LLAMA_CPP} could not copy its KV cache")
        self.length = other.length


class ExpertCounter:
    """Watches llama.cpp's graph, and notes how many experts each layer reads in each step."""

    def __init__(self) -> None:
        api = files.llama_cpp()
        self.ggml = ctypes.CDLL(api.llama_cpp._lib._name)
        self.ggml.ggml_get_name.restype = ctypes.c_char_p
        self.callback = api.ggml_backend_sched_eval_callback(self.see)
        self.counts: list[int] = []

    def see(self, address: int, is_asking: bool, _: object) -> bool:
        """It is asked which tensors it wants, and then is shown those."""
        ggml, tensor = self.ggml, ctypes.c_void_p(address)
        if is_asking:
            return ggml.ggml_get_name(tensor).startswith(b"ffn_moe_topk")
        rows = ggml.ggml_nrows(tensor)
        places = np.ndindex(rows, ggml.ggml_nelements(tensor) // rows)
        self.counts.append(len({ggml.ggml_get_i32_nd(tensor, k, row, 0, 0) for row, k in places}))
        return True


class GenAI:
    """It can neither append to a batch nor rewind one. So a batch gets its tokens as the choice of
    a greedy search, and is truncated by starting again."""

    def __init__(self, folder: Path, threads: int, sequences: int, capacity: int) -> None:
        import onnxruntime_genai

        self.api = onnxruntime_genai
        config = self.api.Config(str(folder))
        session = {"intra_op_num_threads": threads}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
        self.model = self.api.Model(config)
        self.settings = self.api.GeneratorParams(self.model)
        self.settings.set_search_options(batch_size=sequences, max_length=capacity)
        self.tokens = np.empty((sequences, 0), np.int32)
        self.generator = self.api.Generator(self.model, self.settings)

    def extend(self, tokens: Tokens) -> np.ndarray:
        added = np.array(tokens, np.int32)
        if len(added) == 1 or not self.tokens.size:
            self.generator.append_tokens(added)
        else:
            choice = np.zeros_like(self.logits)
            np.put_along_axis(choice[:, 0], added, 1, axis=1)
            self.generator.set_logits(choice)
            self.generator.generate_next_token()
        self.tokens = np.hstack([self.tokens, added])
        self.logits = self.generator.get_logits()
        return self.logits[:, 0]

    def truncate(self, length: int) -> None:
        if length == self.tokens.shape[1]:
            return
        self.tokens = kept = self.tokens[:, :length]
        if len(kept) == 1:
            self.generator.rewind_to(length)
        else:
            self.generator = self.api.Generator(self.model, self.settings)
            self.tokens = kept[:, :0]
            self.extend(kept.tolist())
