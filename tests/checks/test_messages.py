"""messages.txt lists what TensorRT and the tools around it print, under the check that owns it."""

from pathlib import Path

import pytest

import trtdoctor


def messages():
    text = Path(__file__).with_name("messages.txt").read_text("utf-8")
    for block in f"\n{text}".split("\n=== ")[1:]:
        check, *lines = block.splitlines()
        yield from (pytest.param(check, line, id=f"{check}-{n}") for n, line in enumerate(lines))


@pytest.mark.parametrize(("check", "line"), list(messages()))
def test_a_message_gets_its_own_check_and_no_other(tmp_path, check, line):
    (tmp_path / "run.log").write_text(f"starting\n{line}\n", "utf-8")
    findings = trtdoctor.check(tmp_path / "run.log").findings
    assert [(each.check, each.locations[0].line) for each in findings] == (
        [] if check == "healthy" else [(check, 2)]
    )
