"""The documentation: its examples run, and its links and source paths exist."""

import re
import runpy

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPTIONAL_MODULES = ("pymc", "dask", "distributed")


def extract_examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "examples.py"  # a file, since tracing reads the source
    script.write_text(extract_examples(page))
    try:
        runpy.run_path(str(script))
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_MODULES:
            raise
        pytest.skip(f"the rest of the page needs {error.name}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-").lower() for text in headings], path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_source_paths_exist(page):
    paths = re.findall(r"`((?:mcmc|samplers|diagnostics|tests|benchmarks)/[\w./]*)`", page.read_text())
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_the_readme_lists_every_page_and_notebook():
    readme = (ROOT / "README.md").read_text()
    for path in [*ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]:
        assert f"({path.relative_to(ROOT).as_posix()})" in readme
