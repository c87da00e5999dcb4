"""Execute notebooks on the CPU, and store them with their outputs: `python -m scripts.notebooks [NAME ...]`."""

import argparse
import base64
import io
import os
import tempfile
from pathlib import Path

import nbclient
import nbformat
from jupyter_client import KernelManager
from nbformat import NotebookNode
from PIL import Image

_DIRECTORY = Path(__file__).parents[1] / "notebooks"
NOTEBOOK_PATHS = {path.stem: path for path in sorted(_DIRECTORY.glob("*.ipynb"))}
FIRST_CELL = (_DIRECTORY / "first_cell.py").read_text(encoding="utf-8").strip()
METADATA = {
    "accelerator": "GPU",
    "colab": {"gpuType": "T4", "provenance": []},
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
_WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"


def get_code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    """Return the code cells of `notebook`, in order."""
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def execute_notebook(notebook: NotebookNode, kernel_manager: KernelManager | None = None) -> None:
    """Replace the outputs of `notebook` by executing it, by default in a new kernel in a temporary directory.

    Raises:
        CellExecutionError: If a cell raises an exception.
        RuntimeError: If a cell writes to stderr, as a warning does.
    """
    with tempfile.TemporaryDirectory() as directory:
        options = {"resources": {"metadata": {"path": directory}}, "record_timing": False, "coalesce_streams": True}
        client = nbclient.NotebookClient(notebook, kernel_manager, **options)
        client.execute()
        if client.kc is not None:  # nbclient closes its connection only to a kernel that it has started.
            client.kc.stop_channels()
    for cell in get_code_cells(notebook):
        for output in cell.outputs:
            if output.get("name") == "stderr":
                raise RuntimeError(f"this cell wrote to stderr:\n{cell.source}\n\n{output.text}")


def regenerate_notebook(path: Path) -> None:
    """Rewrite the notebook at `path` with the shared first cell, Colab's metadata and new outputs."""
    notebook = nbformat.read(path, 4)
    code_cells = get_code_cells(notebook)
    code_cells[0].update(source=FIRST_CELL, metadata={"cellView": "form"})  # Colab shows only the title of a form.
    execute_notebook(notebook)
    for cell in code_cells:
        # A progress bar is a widget, which displays only while its kernel runs.
        cell.outputs = [output for output in cell.outputs if _WIDGET_TYPE not in output.get("data", ())]
        for output in cell.outputs:
            if "image/png" in output.get("data", ()):
                output.data["image/png"] = _compress_png(output.data["image/png"])
    notebook.metadata = METADATA
    nbformat.write(notebook, path)


def _compress_png(encoded_image: str) -> str:
    """Reduce a base64-encoded PNG to a palette of 256 colours, which takes under half the space."""
    image, buffer = Image.open(io.BytesIO(base64.b64decode(encoded_image))), io.BytesIO()
    image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def main() -> None:
    """Regenerate the notebooks that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(NOTEBOOK_PATHS))
    os.environ["JAX_PLATFORMS"] = "cpu"
    for name in parser.parse_args().names or NOTEBOOK_PATHS:
        regenerate_notebook(NOTEBOOK_PATHS[name])
        print(f"regenerated {name}", flush=True)


if __name__ == "__main__":
    main()
