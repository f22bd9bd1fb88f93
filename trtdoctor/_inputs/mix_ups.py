"""Files that people give for a model or a plan, and that are something else."""

from __future__ import annotations


def mix_up(head: bytes) -> tuple[str, str] | None:
    """What a file that begins with `head` really is, and what to do, if it is a common mix-up."""
    start = head.lstrip().lower()
    if not head:
        return "an empty file", "Copy or export it again; the step that wrote it failed."
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer", "Run `git lfs pull` to fetch the real file."
    if start.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        return "an HTML page", "Download the raw file, not the page that shows it."
    if head.startswith(b"PK\x03\x04") or (head[0] == 0x80 and head[1:2] in b"\x02\x03\x04\x05"):
        return (
            "a PyTorch checkpoint or other pickle"
            if head[0] == 0x80 or b".pkl" in head
            else "a zip archive",
            "Export a PyTorch model with torch.onnx.export. For a torch2trt checkpoint, save "
            "`model.engine.serialize()` to a file of its own.",
        )
    return None
