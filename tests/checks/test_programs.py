"""Each file in programs/ holds programs with one fault, on the line marked FAULT, or with none."""

from pathlib import Path

import pytest

import trtdoctor


def programs():
    for file in sorted(Path(__file__).with_name("programs").glob("*.txt")):
        for block in ("\n" + file.read_text()).split("\n=== ")[1:]:
            title, _, text = block.partition("\n")
            name, target = title.split()
            yield pytest.param(file.stem, name, target, text, id=f"{file.stem}/{name}")


@pytest.mark.parametrize(("check", "name", "target", "text"), list(programs()))
def test_the_fault_and_nothing_else_is_found(tmp_path, check, name, target, text):
    (tmp_path / name).write_text(text)
    result = trtdoctor.check(tmp_path / name, target=target)
    marked = [(check, number) for number, line in enumerate(text.split("\n"), 1) if "FAULT" in line]
    assert [(each.check, each.locations[0].line) for each in result.findings] == marked
    assert result.subjects[0].hashes, "the program was read"
    assert not result.incomplete
