import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import click
import jsonschema
import pytest

import trtdoctor
from commands import EXAMPLES, ROOT, run
from trtdoctor.reports import github, junit, markdown, sarif, text


def test_json_fits_the_published_schema(hostile, recorded):
    schema = json.loads((ROOT / "docs" / "result.schema.json").read_text())
    for result in (hostile, recorded):
        jsonschema.validate(result.to_dict(), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(hostile.to_dict() | {"verdict": "maybe"}, schema)


def test_a_result_of_a_later_format_asks_for_an_upgrade():
    with pytest.raises(trtdoctor.UsageError, match="upgrade"):
        trtdoctor.Result.from_dict({"schema_version": 99})


def test_sarif_fits_its_schema(hostile, recorded):
    path = Path(os.environ.get("TRTDOCTOR_TEST_SARIF_SCHEMA", ""))
    if not path.is_file():
        pytest.skip("set TRTDOCTOR_TEST_SARIF_SCHEMA to a copy of the SARIF 2.1.0 schema")
    for result in (hostile, recorded):
        jsonschema.validate(json.loads(sarif.render(result)), json.loads(path.read_text("utf-8")))


def test_sarif_points_at_the_line():
    (found,) = json.loads(sarif.render(trtdoctor.check(EXAMPLES / "service.log")))["runs"][0][
        "results"
    ]
    assert (found["ruleId"], found["level"]) == ("cudnn-version-mismatch", "error")
    assert found["locations"][0]["physicalLocation"]["region"] == {"startLine": 2}


def test_junit_is_well_formed_and_counts_like_the_gate(hostile):
    root = ElementTree.fromstring(junit.render(hostile).encode())
    assert (root.get("failures"), root.get("errors")) == ("2", "1")
    assert "<script>" in root.find(".//failure").get("message")
    assert int(root.get("skipped")) > 0


def test_the_terminal_gets_no_control_character_from_a_name(hostile):
    shown = text.render(hostile)
    assert "\\x1b[2J" in shown
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", click.unstyle(shown))


def test_markdown_holds_names_only_as_text(hostile):
    outside_fences = re.sub(r"(?s)````text\n.*?\n````\n", "", markdown.render(hostile))
    assert not re.search(r"<img|<script|(?<!\\)\]\(|(?<!\\)``|@all", outside_fences)


def test_a_name_cannot_start_a_workflow_command(hostile):
    commands = [line for line in github.render(hostile).splitlines() if line.startswith("::")]
    assert [line.split()[0] for line in commands] == ["::error"] * 3


def test_every_format_has_the_same_exit_code_and_all_are_written_at_once():
    files = {
        "--html": "r.html",
        "--json": "r.json",
        "--junit": "r.xml",
        "--sarif": "r.sarif",
        "--markdown": "r.md",
    }
    for name in ("text", "json", "markdown", "github"):
        assert (
            run(
                "check", EXAMPLES / "service.log", "--format", name, *sum(files.items(), ())
            ).returncode
            == 1
        )
    assert all("cudnn-version-mismatch" in Path(path).read_text() for path in files.values())


def test_text_wraps_to_the_terminal():
    lines = run("check", EXAMPLES / "service.log", env={"COLUMNS": "60"}).stdout.splitlines()
    assert 50 < max(len(line) for line in lines if str(EXAMPLES) not in line) <= 60
