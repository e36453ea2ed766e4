import sys


def main() -> None:
    try:
        from recorderd.cli.main import main as command
    except ModuleNotFoundError as missing:
        print(f"Error: {missing}. After `pip install --no-deps`, only `recorderd-hook` works.", file=sys.stderr)
        sys.exit(2)
    command()


if __name__ == "__main__":
    main()
