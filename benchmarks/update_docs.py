"""Write a section's results into docs/benchmarks.md.

A section is a module whose `generate_reports()` yields cumulative Markdown reports. Each replaces the text between
`<!-- name -->` and `<!-- /name -->`. A module that is run directly only prints its report.
"""

import warnings
from importlib import import_module
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
SECTIONS = (
    "race",
    "first_result",
    "peers",
    "interfaces",
    "scaling",
    "peak_flops",
    "gradient_free",
    "random_walk",
    "bounds",
    "averages",
    "distances",
    "finite",
    "long_runs",
)


def replace_section(document: str, section: str, text: str) -> str:
    start_marker = f"<!-- {section} -->"
    end_marker = f"<!-- /{section} -->"
    before, rest = document.split(start_marker)
    _, after = rest.split(end_marker)
    return f"{before}{start_marker}\n\n{text}\n\n{end_marker}{after}"


def update_section(section: str) -> None:
    from mcmc import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)  # Some runs are deliberately short.
    path = DOCS_DIRECTORY / "benchmarks.md"
    for report in import_module(f"benchmarks.{section}").generate_reports():
        path.write_text(replace_section(path.read_text("utf-8"), section, report), "utf-8")
    print(report, end="\n\n")
