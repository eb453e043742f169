"""Run the Python of each tutorial, and put the pictures that it saves beside its page."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.S | re.M)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(DOCS / "example", "docs/example")
        for page in sorted(DOCS.glob("tutorials/*.md")):
            exec("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), {})
        for picture in Path().glob("*.png"):
            print("Wrote", shutil.copy(picture, DOCS / "tutorials"))


if __name__ == "__main__":
    main()
