"""Reproduce the tables and figures of Cobanoglu 2023 (arXiv 2310.08176) from configs/paper/.

    python scripts/reproduce_paper.py [--root DATA] [--out DIR] [table-2 figure-1 ...]

Each cell of a table is one run of `gnn-limits compare`, and each figure one of `gnn-limits sweep`.
Finished cells and runs are kept, so the same command goes on where it stopped.
"""

import argparse
import contextlib
import csv
import hashlib
import io
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

import gnn_limits as gl
from gnn_limits.cli.main import main as command
from gnn_limits.runtime.files import atomic, prepare_folder, write_json

CONFIGS = Path(__file__).parents[1] / "configs" / "paper"
NOTABLE = 0.02  # a larger gap to the paper is set in bold


class Reproduction:
    def __init__(self, out: Path, root: str | None) -> None:
        self.out, self.root = out, root
        self._sizes: dict[str, list[int]] = {}
        self._skipped: dict[str, str] = {}

    def section(self, name: str, config: dict[str, Any], folder: Path) -> str:
        """A table or a figure as Markdown."""
        self.seconds = 0.0
        lines = [f"## {name.capitalize().replace('-', ' ')}: {config['title']}", ""]
        if "sweep" in config:
            self._run(self.out / name, "sweep", "--config", str(folder / config["sweep"]))
            lines.append(f"![{config['title']}]({name}/training.png)")
        else:
            names = [data for data in config["data"] if self._available(data)]
            rows = (
                self._size_rows(config, names) if "sizes" in config else self._rows(config, names)
            )
            table = [["", *names], ["---"] * (1 + len(names)), *rows]
            lines += [f"| {' | '.join(row)} |" for row in table]
            lines += [
                f"\nSkipped {d}: {self._skipped[d]}" for d in config["data"] if d not in names
            ]
        return "\n".join([*lines, f"\nTime: {self.seconds:.0f} s.\n"])

    def _available(self, name: str) -> bool:
        if name not in self._sizes | self._skipped:
            try:
                data = gl.load_dataset(name, self.root)
                self._sizes[name] = [data.num_nodes, data.num_edges, data.num_features]
            except FileNotFoundError as error:
                self._skipped[name] = str(error)
        return name in self._sizes

    def _size_rows(self, config: dict[str, Any], names: list[str]) -> Iterator[list[str]]:
        for i, what in enumerate(("Nodes", "Edges", "Features")):
            pairs = ((self._sizes[name][i], config["sizes"][name][i]) for name in names)
            yield [what, *(_beside(f"{a:,}", f"{b:,}", a != b) for a, b in pairs)]

    def _rows(self, config: dict[str, Any], names: list[str]) -> Iterator[list[str]]:
        common = config.get("options", {})
        for label, row in config["rows"].items():
            options = common | {key: value for key, value in row.items() if key != "paper"}
            options["training"] = common.get("training", {}) | row.get("training", {})
            paper = dict(zip(config["data"], row.get("paper", []), strict="paper" in row))
            cells = []
            for name in names:
                if paper and paper[name] is None:
                    cells.append("")
                    continue
                print(f"{label} on {name}", file=sys.stderr)
                result = self._compare(options | {"data": name})
                cells.append(_cell(result, config.get("columns", ["test"]), paper.get(name)))
            yield [label.replace("*", r"\*"), *cells]

    def _compare(self, options: dict[str, Any]) -> dict[str, str]:
        """A cell's folder is named after its options, so tables share cells and none goes stale."""
        digest = hashlib.sha256(json.dumps(options, sort_keys=True).encode()).hexdigest()[:10]
        folder = self.out / "cells" / f"{options['data']}-{options['models']}-{digest}"
        write_json(folder / "options.json", options)
        self._run(folder, "compare", "--config", str(folder / "options.json"), "--no-report")
        with (folder / "results.csv").open(encoding="utf-8") as file:
            return next(csv.DictReader(file))

    def _run(self, folder: Path, *arguments: str) -> None:
        done = folder / ".seconds"
        if arguments[0] == "sweep" or not done.exists():  # a sweep checks its own folder
            start, root = time.perf_counter(), ["--root", self.root] if self.root else []
            with contextlib.redirect_stdout(io.StringIO()):
                if status := command([*arguments, *root, "--out", str(folder)]):
                    raise SystemExit(status)
            if not done.exists():
                write_json(done, time.perf_counter() - start)
        self.seconds += json.loads(done.read_text(encoding="utf-8"))


def _cell(result: dict[str, str], columns: list[str], paper: Any) -> str:
    parts = []
    for i, column in enumerate(columns):
        ours = float(result[column])
        text = _short(f"{ours:.3f}")
        if column == "test" and float(result["std"]):
            text += " ± " + _short(f"{float(result['std']):.3f}")
        if paper is not None:
            theirs = paper[i] if isinstance(paper, list) else paper
            digits = 2 if round(theirs, 2) == theirs else 3
            notable = round(abs(round(ours, 3) - theirs), 6) > NOTABLE
            text = _beside(text, _short(f"{theirs:.{digits}f}"), notable)
        parts.append(text)
    return ", ".join(parts)


def _short(number: str) -> str:
    return number.replace("-0.", "-.").removeprefix("0").replace("-", "−")


def _beside(ours: str, theirs: str, notable: bool) -> str:
    return f"**{ours}** ({theirs})" if notable else f"{ours} ({theirs})"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="such as table-2 or figure-1; by default all")
    parser.add_argument("--root", help="the data folder, if not GNN_LIMITS_DATA")
    parser.add_argument("--out", type=Path, default=Path("results/reproduction"))
    parser.add_argument("--configs", type=Path, default=CONFIGS)
    options = parser.parse_args(arguments)
    known = [
        p.stem for kind in ("table", "figure") for p in sorted(options.configs.glob(f"{kind}-*"))
    ]
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no {unknown.pop()}; choose from {', '.join(known)}")

    prepare_folder(options.out)
    reproduction = Reproduction(options.out, options.root)
    for name in options.names or known:
        config = yaml.safe_load((options.configs / f"{name}.yaml").read_text(encoding="utf-8"))
        text = reproduction.section(name, config, options.configs)
        with atomic(options.out / f"{name}.md") as path:
            path.write_text(text, encoding="utf-8")
        print(text)
    print(f"The paper's figures are in brackets. Wrote a page for each to {options.out}")


if __name__ == "__main__":
    main()
