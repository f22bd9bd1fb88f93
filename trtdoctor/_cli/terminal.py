"""Writes to the terminal, or to whatever stands in for it."""

import os
import re
import sys

import click


def printable(text: str) -> str:
    """`text` on one line, with nothing that could drive a terminal or a CI runner."""
    steering = r"[\x00-\x1f\x7f-\x9f]|(?<!\S):(?=:.*::)|#(?=#\w*\[)"
    return re.sub(steering, lambda match: f"\\x{ord(match[0]):02x}", text)


def show(text: str, *, nl: bool = True, err: bool = False) -> None:
    """A reader that has gone, as `head` does, changes nothing about the run."""
    try:
        click.echo(text, nl=nl, err=err)
    except BrokenPipeError:
        # Python would otherwise fail again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())


def say(message: str) -> None:
    show(f"trtdoctor: {printable(message)}", err=True)
