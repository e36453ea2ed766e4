import os
import sys


def main() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if not getattr(sys, name):  # it was closed, and a lock or a record would get its number
            setattr(sys, name, open(os.devnull, "r+"))
    try:
        from recorderd.cli.main import main as command
    except ModuleNotFoundError as missing:
        print(f"Error: {missing}. After `pip install --no-deps`, only `recorderd-hook` works.", file=sys.stderr)
        sys.exit(2)
    command()


if __name__ == "__main__":
    main()
