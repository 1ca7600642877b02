"""python -m dougong generate."""

import sys

from ._generate_command import main

if __name__ == "__main__":
    if sys.argv[1:2] != ["generate"]:
        print("usage: python -m dougong generate MODEL [FLAG]...", file=sys.stderr)
        sys.exit(2)
    sys.exit(main(sys.argv[2:]))
