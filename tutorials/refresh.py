"""Run the notebooks and store their outputs: ``python tutorials/refresh.py [NOTEBOOK...]``."""

import argparse
import base64
import io
import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

FOLDER = Path(__file__).resolve().parent
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


def execute(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Run a notebook against this checkout, in a new kernel and an empty folder."""
    # Without the inline backend, which the caller's MPLBACKEND would override, no figure is kept.
    environment = os.environ | {"PYTHONPATH": str(FOLDER.parent), "MPLBACKEND": "inline"}
    if data := environment.get("HSFD_DATA"):
        environment["HSFD_DATA"] = str(Path(data).expanduser().resolve())
    client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
    with tempfile.TemporaryDirectory() as folder:
        return client.execute(cwd=folder, env=environment)


def tidy(notebook: nbformat.NotebookNode) -> None:
    """Shrink the figures, and move warnings and progress bars from the notebook to the terminal.

    A cell tagged ``warns`` teaches by its warning, so it keeps the message without the path.
    """
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if output.get("name") == "stderr" and "warns" in cell.metadata.get("tags", []):
                output.text = "".join(dict.fromkeys(re.findall(r"\w+Warning: .*\n", output.text)))
            elif output.get("name") == "stderr":
                print(output.text, file=sys.stderr)
                cell.outputs.remove(output)
            elif "image/png" in output.get("data", {}):
                output.data["image/png"] = _with_palette(output.data["image/png"])


def _with_palette(png: str) -> str:
    """Reduce a base64 PNG to 256 colours, which takes a fraction of the space."""
    image = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    buffer = io.BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(buffer, "PNG", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def main() -> None:
    """Refresh the notebooks named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=NOTEBOOKS)
    for path in parser.parse_args().notebooks:
        notebook = execute(nbformat.read(path, as_version=4))
        tidy(notebook)
        nbformat.write(notebook, path)
        print(f"{path.name}: {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
