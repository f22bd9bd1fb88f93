"""A log or a ticket, as evidence."""

from __future__ import annotations

import contextlib
import re
from typing import TYPE_CHECKING, Literal

from trtdoctor._logs import pasted
from trtdoctor._logs.entries import ERROR, MOST_ENTRIES, Entry, clean, is_error
from trtdoctor._logs.patterns import compiled
from trtdoctor._logs.reading import Reading
from trtdoctor._logs.stream import MOST_LINE_BYTES
from trtdoctor._records.errors import Skip
from trtdoctor._records.lazy import once
from trtdoctor._records.profiles import ProfileProblem, resolve_profiles
from trtdoctor._records.release import Release
from trtdoctor._records.result import Interface, Location, Subject, Tensor

if TYPE_CHECKING:
    from ._program import Program

_EXCERPT_CHARACTERS = 600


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
            entry.lines if match and not ERROR.search(entry.lines[0]) else ()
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
        return is_error(self.text)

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
        """The message's line, with its text."""
        notes = [f"raised by {self.call}"] if self.call else []
        notes += [f"logged {self.count:,} times"] if self.count > 1 else []
        line = self.line if self.log._reading.numbered else None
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
        self, reading: Reading, target: Release | None, interface: Interface | None
    ) -> None:
        self.file, self._reading = reading.file, reading
        self._target, self._interface = target, interface

    @property
    def unexplained(self) -> list[Message]:
        """TensorRT's errors that no signature took."""
        messages = (Message(self, entry) for entry in self._reading.entries if not entry.explained)
        return [message for message in messages if message.is_error]

    @once
    def _lines(self) -> list[str]:
        return [clean(line) for line in self._reading.head.split(b"\n")]

    def _lines_if(self, word: bytes) -> list[str]:
        return self._lines if word in self._reading.head.lower() else []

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
        return compiled(pattern).search(self._context)

    @once
    def _context(self) -> str:
        return "\n".join([*self._lines, *self._reading.collector.entries])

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
            from trtdoctor._source.analysis import analyse

            from ._program import Program

            with contextlib.suppress(Skip):
                language = "cpp" if code.count(";\n") > 2 else "python"
                if analysis := analyse(self.file, code, language, self.interface, self.release):
                    found.append(Program(analysis, self.interface, self.release))
        return tuple(found)

    def _describe(self) -> Subject:
        notes = [f"{self._reading.collector.line_count:,} lines read"]
        if self._reading.has_long_line:
            notes.append(f"of a line over {MOST_LINE_BYTES >> 20} MiB, only the two ends were read")
        notes += [f"{self.release}, as the text says"] if self.release and not self._target else []
        if self._reading.collector.dropped:
            notes.append(
                f"{self._reading.collector.dropped:,} lines were not read, "
                f"as the limit of {MOST_ENTRIES:,} distinct messages was passed"
            )
        interface = self.inspection.interface if self.inspection else None
        return Subject(
            self.file,
            "log",
            {self.file: self._reading.hash.hexdigest()},
            assumptions=tuple(notes),
            interface=interface,
        )
