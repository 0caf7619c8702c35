"""``python -m hsfd``: the same as the ``hsfd`` command."""

from hsfd.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
