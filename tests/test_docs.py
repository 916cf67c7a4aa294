import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=list(EXAMPLES))
def test_example_gives_the_shapes_that_it_states(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    [(name, rows, columns)] = re.findall(r"^ *(\w+) = .*# \((\d+), (\d+)\)", code, re.M)
    assert names[name].shape == (int(rows), int(columns))
