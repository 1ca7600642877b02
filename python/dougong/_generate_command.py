"""dougong generate."""

import argparse
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from . import _ranks
from ._language_model import DEFAULTS, LanguageModel, Settings
from ._library import Error, Finish, decode

_DESCRIPTION = """Generate text with a language model, or chat with it.

MODEL is a GGUF file, a Hugging Face folder, an ONNX Runtime GenAI folder, or a name on the
Hugging Face hub: OWNER/MODEL, or OWNER/MODEL/FILE.gguf. Without -p, each line that you type
is a message; Ctrl-C ends a reply, and Ctrl-D the chat. Sampling uses the model's defaults."""

_EXAMPLES = """examples:
  dougong generate HuggingFaceTB/SmolLM2-135M-Instruct -p "Why is the sky blue?"
  dougong generate model.gguf --raw -p "Once upon a time" --temperature 0.8 --seed 1
  dougong generate ./folder --quantize int4
  mpirun -n 2 dougong generate model.gguf --mesh tp=2 -p "Why is the sky blue?"
"""

# gpt-oss reasons before this marker. Its template takes only what follows, and adds the marker.
_FINAL_CHANNEL = "<|channel|>final<|message|>"


def _tell(message: object) -> None:
    print("dougong:", *str(message).split(), file=sys.stderr)


class _UsageError(Error):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _UsageError(f"{message}; see `dougong generate --help`")


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f'it takes KEY=VALUE, not "{text}"')
    return key, value


def _parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="dougong generate",
        usage="%(prog)s MODEL [FLAG]...",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", metavar="MODEL", help=argparse.SUPPRESS)
    add = parser.add_argument
    add("-p", "--prompt", metavar="TEXT", help="answer TEXT and exit; - reads it from stdin")
    framing = parser.add_mutually_exclusive_group().add_argument
    framing("--raw", action="store_true", help="continue the text, without the chat template")
    framing("--system", metavar="TEXT", help="the chat's system message")
    add(
        "--max-tokens",
        type=int,
        default=DEFAULTS["max_tokens"],
        metavar="N",
        help="the maximum length of a reply (default %(default)s)",
    )
    add("--temperature", type=float, metavar="T", help="the sampling temperature; 0 is greedy")
    add("--top-k", type=int, metavar="N", help="sample from the N likeliest tokens")
    add("--top-p", type=float, metavar="P", help="sample from the top P of probability mass")
    add("--min-p", type=float, metavar="P", help="drop tokens below P times the likeliest")
    add("--repetition-penalty", type=float, metavar="X", help="penalise repeats; 1 is off")
    add("--seed", type=int, metavar="N", help="make the sampling repeatable")
    add("--stop", action="append", metavar="TEXT", help="end a reply before TEXT; repeatable")
    add("--no-draft", dest="draft", action="store_false", help="turn speculative decoding off")
    add("--quantize", metavar="TYPE", help="quantise matmul weights to int8 or int4 (lossy)")
    add("--cache", metavar="TYPE", help="the KV cache: float32, float16 or int8")
    add("--context", type=int, metavar="N", help="the maximum context length, in tokens")
    add("--threads", type=int, metavar="N", help="use N threads (default: one per core)")
    add(
        "--mesh",
        metavar="AXES",
        help="under mpirun, shard the model over the ranks: pp=2,tp=4, or auto",
    )
    add(
        "--shard",
        action="append",
        type=_key_and_value,
        default=[],
        metavar="GLOB=MAPPING",
        help="with --mesh, shard the tensors that match: tokens=ep",
    )
    add("--target", default="host", metavar="NAME", help="apply the rules of a chip")
    add(
        "--option",
        action="append",
        type=_key_and_value,
        default=[],
        metavar="KEY=VALUE",
        help="set an option, such as quantize_experts=int8",
    )
    return parser.parse_args(words)


def _read(reader: Callable[[], str], is_on_ranks: bool) -> str:
    """mpirun gives its stdin to rank 0 alone."""
    if not is_on_ranks:
        return reader()
    text = reader() if _ranks.rank() == 0 else ""
    return decode(_ranks.from_first(text.encode(errors="surrogateescape")))


class _Conversation:
    def __init__(self, model: LanguageModel, flags: argparse.Namespace) -> None:
        self._model = model
        self._settings: Any = {
            k: v for k, v in vars(flags).items() if k in Settings.__annotations__
        }
        self._messages = [{"role": "system", "content": flags.system}] if flags.system else []
        self._is_raw = flags.raw
        if not flags.raw and not model._text.result().template:
            raise Error("the model has no chat template; --raw continues a text without one")

    def answer(self, text: str) -> None:
        """An interrupted reply stays in the chat, as far as it got."""
        messages = [*self._messages, {"role": "user", "content": text}]
        pieces, finish = [], Finish.NOT_YET
        reply = self._model._start([text if self._is_raw else messages], self._settings)
        try:
            with warnings.catch_warnings(record=True) as held:  # until the reply's line has ended
                for _, piece, finish in reply:  # noqa: B007
                    pieces.append(piece)
                    sys.stdout.write(piece)
                    sys.stdout.flush()
        finally:
            reply.close()
            if pieces:
                print(flush=True)
                answer = "".join(pieces).rpartition(_FINAL_CHANNEL)[2]
                self._messages = [*messages, {"role": "assistant", "content": answer}]
        for warning in held:
            _tell(f"warning: {warning.message}")
        if finish == Finish.MAX_TOKENS and sys.stderr.isatty():
            _tell("the reply was cut short by --max-tokens")

    def chat(self) -> None:
        is_on_ranks = self._model._is_on_ranks
        is_terminal = sys.stdin.isatty() and not is_on_ranks
        while True:
            if is_terminal:
                print("> ", end="", file=sys.stderr, flush=True)
            if not (line := _read(sys.stdin.readline, is_on_ranks)):
                return
            try:
                if line.strip():
                    self.answer(line.rstrip("\r\n"))
            except KeyboardInterrupt:
                if not is_terminal:
                    raise
            except Error as error:  # the chat may go on with a shorter message
                if not is_terminal:
                    raise
                _tell(f"error: {error}")


def _join_ranks() -> None:
    """Rank 0 speaks for all."""
    if _ranks.rank() > 0 and sys.stdout is not sys.stderr:
        sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115


def _generate(flags: argparse.Namespace) -> None:
    options = dict(flags.option) | ({} if flags.mesh is None else {"mesh": flags.mesh})
    if "mesh" in options:
        _join_ranks()
    model = LanguageModel(
        flags.model,
        quantize=flags.quantize,
        cache=flags.cache,
        context=flags.context,
        threads=flags.threads,
        target=flags.target,
        options=options,
        shard=dict(flags.shard),
    )
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly when the reader does
    conversation = _Conversation(model, flags)
    if flags.prompt is None:
        conversation.chat()
    elif flags.prompt == "-":
        conversation.answer(_read(sys.stdin.read, model._is_on_ranks))
    else:
        conversation.answer(flags.prompt)


def main(words: list[str]) -> int:
    """Gives the exit status."""
    status, problem = 0, None
    warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    try:
        if any(word.partition("=")[0] == "--mesh" for word in words):
            _join_ranks()  # before the flags are parsed, so that a wrong one is told once
        _generate(_parse(words))
    except (Error, OSError) as error:
        status, problem = 2 if isinstance(error, _UsageError) else 1, str(error)
        _tell(f"error: {error}")
    except KeyboardInterrupt:
        status, problem = 128 + signal.SIGINT, "it was interrupted"
    if (shared := _ranks.leave(problem)) and not status:
        _tell(f"error: {shared}")
        return 1
    return status
