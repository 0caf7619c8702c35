"""``python -m hsfd``: the same as the ``hsfd`` command."""

from hsfd.cli.commands import main

if __name__ == "__main__":
    raise SystemExit(main())
