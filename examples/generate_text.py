"""Streams a language model's answer, and then runs several prompts together.

    pip install '.[text]'
    python examples/generate_text.py "Why is the sky blue?"

The model is downloaded on first use.
"""

import argparse

import dougong


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name on Hugging Face, a folder or a GGUF file (default: %(default)s)",
    )
    parser.add_argument("--tokens", type=int, default=100, help="at most (default: %(default)s)")
    arguments = parser.parse_args()

    lm = dougong.LanguageModel(arguments.model)
    chat = [{"role": "user", "content": arguments.prompt}]
    for piece in lm.stream(chat, max_tokens=arguments.tokens):
        print(piece, end="", flush=True)
    print("\n")

    # A text is continued as it is, without the chat template.
    openings = ["Once upon a time,", "The three primary colours are", "A temple's roof"]
    endings = lm.generate(openings, max_tokens=20, stop=[".", "\n"])
    for opening, ending in zip(openings, endings, strict=True):
        print(opening + ending)


if __name__ == "__main__":
    main()
