"""Writes to the terminal, or to whatever stands in for it."""

import re

import click


def printable(text: str) -> str:
    """`text` with no control characters, which a name in a model could use to drive a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    click.echo(f"trtdoctor: {printable(message)}", err=True)
