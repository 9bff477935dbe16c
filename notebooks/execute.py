"""Run notebooks and save their outputs in place: `python notebooks/execute.py notebooks/*.ipynb`.

Timings and standard error (progress bars, log lines, warnings) describe the machine, so they are not saved. Standard
error is forwarded, and a `ConvergenceWarning` that a notebook did not expect is a failure.
"""

import sys

import nbclient
import nbformat


def execute_notebook(path: str) -> None:
    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    for cell in notebook.cells:
        for output in [output for output in cell.get("outputs", []) if output.get("name") == "stderr"]:
            if "ConvergenceWarning" in output.text:
                raise RuntimeError(f"{path} raised an unexpected ConvergenceWarning: {output.text}")
            print(output.text, file=sys.stderr)
            cell.outputs.remove(output)
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(path, flush=True)
        execute_notebook(path)
