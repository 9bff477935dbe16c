"""Run the benchmarks and rewrite their tables in docs/benchmarks.md: `python -m benchmarks [sections...]`."""

import argparse
import multiprocessing
import sys
import time

from benchmarks.update_docs import SECTIONS, update_section


def main() -> None:
    """Run each section in its own process, so that none inherits another's threads, memory or failure."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all, in this order")
    failed_sections = []
    for section in parser.parse_args().sections or SECTIONS:
        process = multiprocessing.get_context("spawn").Process(target=update_section, args=(section,))
        start_time = time.perf_counter()
        process.start()
        process.join()
        print(f"{section}: {time.perf_counter() - start_time:.0f} s", file=sys.stderr)
        if process.exitcode:
            failed_sections.append(section)
    if failed_sections:
        sys.exit(f"These sections failed: {', '.join(failed_sections)}")


if __name__ == "__main__":
    main()
