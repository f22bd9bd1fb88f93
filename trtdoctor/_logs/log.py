"""A log or a ticket, as evidence."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from trtdoctor._files.names import display_path
from trtdoctor._records.errors import Skip, UsageError
from trtdoctor._records.lazy import once
from trtdoctor._records.profiles import ProfileProblem, resolve_profiles
from trtdoctor._records.release import Release
from trtdoctor._records.result import Finding, Interface, Location, Subject, Tensor
from trtdoctor._run.check import Check, Signature

from . import pasted
from .entries import MOST_ENTRIES, Collector, Entry, clean, longest_literal
from .stream import MOST_LINE_BYTES, chunks

if TYPE_CHECKING:
    from trtdoctor._source.program import Program

# What people paste comes at the top, or makes up a short ticket.
_PASTED_BYTES = 512 << 10
_MOST_LOCATIONS = 4
_EXCERPT_CHARACTERS = 600
_ERROR = re.compile(r"\[[EF!]\]|\bERROR\b|Error Code \d|Error\[\d|Parameter check failed|^E\d{4} ")
_OF_TENSORRT = re.compile(
    r"(?i)\bTRT\b|tensorrt|nv(ds)?infer|Error Code \d+: \w|Parameter check failed|^\[[EF!]\]"
)


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    # A wrapped line can gain or lose a space.
    return re.compile(re.sub(r"(?<!\\) (?![*+?{])", r"\\s*", pattern), re.IGNORECASE)


class Message:
    """One distinct message. `message["name"]` is a named group of the pattern, or ""."""

    log: Log
    text: str
    line: int
    count: int

    def __init__(self, log: Log, entry: Entry, match: re.Match[str] | None = None) -> None:
        self.log, self.text, self.count = log, entry.text, entry.count
        self._entry, self._groups = entry, match.groupdict() if match else {}
        self.line = entry.line
        # Unprefixed messages in a row read as one wrapped message; point at the right one.
        for offset, line in enumerate(
            entry.lines if match and not _ERROR.search(entry.lines[0]) else ()
        ):
            if match and match.re.search(line):
                self.line = entry.line + offset
                self.text = " ".join(" ".join(entry.lines[offset:]).split())
                break

    def __getitem__(self, group: str) -> str:
        return (self._groups.get(group) or "").strip()

    @property
    def is_error(self) -> bool:
        """Whether TensorRT, or a tool around it, logged this as an error."""
        return bool(_ERROR.search(self.text) and _OF_TENSORRT.search(self.text))

    @property
    def call(self) -> str:
        """The failing call of the Python traceback that this message ends, or ""."""
        lines = [line.strip() for line in self._entry.before if line.strip(" ^~")]
        for above, line in reversed(list(zip(lines, [*lines[1:], ""], strict=False))):
            if frame := re.match(r'File "(?:.*[/\\])?(.+?)", line (\d+)', above):
                return f"{frame[1]}:{frame[2]}" + (
                    f" `{line}`" if line and not line.startswith("File ") else ""
                )
        return ""

    def location(self, role: Literal["cause", "symptom"] = "cause") -> Location:
        notes = [f"raised by {self.call}"] if self.call else []
        notes += [f"logged {self.count:,} times"] if self.count > 1 else []
        line = self.line if self.log._numbered else None
        return Location(
            role,
            self.log.file,
            line=line,
            note=", ".join(notes) or None,
            excerpt=self.text[:_EXCERPT_CHARACTERS],
        )


class Log:
    """A log, or a ticket with what was pasted into it."""

    file: str

    def __init__(
        self,
        file: str,
        checks: Sequence[Check],
        target: Release | None,
        interface: Interface | None,
    ) -> None:
        self.file, self._target, self._interface = file, target, interface
        owned = [(check, signature) for check in checks for signature in check._signatures]
        literals = [longest_literal(signature.pattern) for _, signature in owned]
        self._signatures = [
            (check, signature, literal.replace(" ", ""))
            for (check, signature), literal in zip(owned, literals, strict=True)
        ]
        self._collector = Collector(literals, self._matters)
        self._head = b""
        self._numbered = True
        self._hash = hashlib.sha256()
        self._notes: dict[str, None] = {}

    @classmethod
    def _read(
        cls,
        path: Path,
        checks: Sequence[Check],
        target: Release | None,
        interface: Interface | None,
    ) -> Log:
        is_stdin = str(path) == "-"
        log = cls("<stdin>" if is_stdin else display_path(path), checks, target, interface)
        long_line = f"of a line over {MOST_LINE_BYTES >> 20} MiB, only the two ends were read"
        with contextlib.nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as stream:

            def read(size: int) -> bytes:
                block = stream.read(size)
                log._hash.update(block)
                return block

            for chunk in chunks(read, lambda: log._notes.setdefault(long_line)):
                log._head = log._head or chunk[:_PASTED_BYTES]
                log._collector.feed(chunk)
        if len(re.findall(rb"[\x01-\x08\x0e-\x1a]", log._head[:4096])) > len(log._head[:4096]) / 25:
            raise UsageError(f"{log.file} is binary, but neither an ONNX model nor a TensorRT plan")
        return log

    @classmethod
    def _of_lines(
        cls, file: str, lines: Sequence[str], checks: Sequence[Check], release: Release
    ) -> Log:
        """What TensorRT said about `file`. There are no line numbers to point at."""
        log = cls(file, checks, release, None)
        log._numbered = False
        log._collector.feed("\n".join(lines).encode())
        return log

    @property
    def _entries(self) -> list[Entry]:
        return list(self._collector.entries.values())

    def _matches(
        self, entry: Entry, fallback: bool
    ) -> Iterator[tuple[tuple[Check, Signature], Message]]:
        readings, answered = entry.readings, set()
        squeezed = readings[0].replace(" ", "").lower()
        for check, signature, literal in self._signatures:
            if (
                signature.fallback == fallback
                and literal in squeezed
                and signature.explain not in answered
            ):
                for reading in readings:
                    if matches := list(_compiled(signature.pattern).finditer(reading)):
                        # A function's patterns are in order of detail, and the first to match wins.
                        answered.add(signature.explain)
                        yield from (
                            ((check, signature), Message(self, entry, m)) for m in matches[:8]
                        )
                        break

    def _matters(self, entry: Entry) -> bool:
        return Message(self, entry).is_error or any(
            next(self._matches(entry, last), None) for last in (False, True)
        )

    def _collapse(self, findings: Sequence[Finding]) -> list[Finding]:
        """Findings that say the same become one."""
        distinct: dict[tuple[str, ...], Finding] = {}
        for finding in findings:
            key = (finding.check, finding.severity, finding.message)
            first = distinct.setdefault(key, finding)
            known = {place.line for place in first.locations}
            more = [
                replace(place, role="symptom")
                for place in finding.locations
                if place.line not in known
            ]
            places = (*first.locations, *more)[: max(_MOST_LOCATIONS, len(first.locations))]
            distinct[key] = replace(first, locations=places)
        return list(distinct.values())

    @property
    def unexplained(self) -> list[Message]:
        """TensorRT's errors that no signature took."""
        messages = (Message(self, entry) for entry in self._entries if not entry.explained)
        return [message for message in messages if message.is_error]

    @once
    def _lines(self) -> list[str]:
        return [clean(line) for line in self._head.split(b"\n")]

    def _lines_if(self, word: bytes) -> list[str]:
        return self._lines if word in self._head.lower() else []

    def location(self, line: int, note: str | None = None) -> Location:
        """A line of what was pasted."""
        return Location(
            "cause",
            self.file,
            line=line,
            note=note,
            excerpt=self._lines[line - 1].strip()[:_EXCERPT_CHARACTERS],
        )

    def search(self, pattern: str) -> re.Match[str] | None:
        """Looks for context in the start of the log and in all its messages."""
        return _compiled(pattern).search(self._context)

    @once
    def _context(self) -> str:
        return "\n".join([*self._lines, *self._collector.entries])

    @once
    def release(self) -> Release | None:
        """`--target`, else the release that the text names."""
        return self._target or pasted.find_release(self._lines_if(b"tensorrt"))

    @once
    def inspection(self) -> pasted.Inspection | None:
        """Pasted output of `polygraphy inspect model`."""
        return pasted.find_inspection(self._lines_if(b"put(s)"))

    @property
    def interface(self) -> Interface | None:
        """The tensors of the model or engine that was given with the log, or pasted into it."""
        return self._interface or (self.inspection.interface if self.inspection else None)

    @once
    def commands(self) -> tuple[pasted.Command, ...]:
        """The trtexec command lines."""
        return tuple(pasted.find_commands(self._lines_if(b"trtexec")))

    def profile_problems(self, command: pasted.Command) -> tuple[ProfileProblem, ...]:
        """What is wrong with a command's shape flags, as far as the model's tensors are known."""
        if command.profile is None:
            return ()
        interface = self._interface or (
            self.inspection.interface if self.inspection and not self.inspection.of_engine else None
        )
        if interface is None:
            outputs = self.interface.outputs if self.interface else ()
            names = {name for corner in command.profile for name in corner} - {
                t.name for t in outputs
            }
            interface = Interface(tuple(Tensor(name, "", None) for name in sorted(names)), outputs)
        return resolve_profiles([command.profile], interface)[1]

    @once
    def programs(self) -> tuple[Program, ...]:
        """The code in Markdown fences."""
        found = []
        for code in pasted.find_code(self._lines_if(b"```")):
            from trtdoctor._source.program import analyse

            with contextlib.suppress(Skip):
                language = "cpp" if code.count(";\n") > 2 else "python"
                found.append(analyse(self.file, code, language, self.interface, self.release))
        return tuple(filter(None, found))

    def _describe(self) -> Subject:
        notes = [f"{self._collector.line_count:,} lines read", *self._notes]
        notes += [f"{self.release}, as the text says"] if self.release and not self._target else []
        if self._collector.dropped:
            notes.append(
                f"{self._collector.dropped:,} lines were not read, "
                f"as the limit of {MOST_ENTRIES:,} distinct messages was passed"
            )
        interface = self.inspection.interface if self.inspection else None
        return Subject(
            self.file,
            "log",
            {self.file: self._hash.hexdigest()},
            assumptions=tuple(notes),
            interface=interface,
        )
