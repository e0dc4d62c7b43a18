"""`vllm-chaos triage`: the incidents in saved logs, with their root causes."""

import codecs
import gzip
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedIOBase, BufferedReader
from itertools import chain
from pathlib import Path
from typing import Annotated, cast

import msgspec
import typer

from chaos.triage import Triage
from chaos.triage.summary import Group, Summary
from chaos.util.errors import UsageError
from chaos.util.text import encoding_of, printable, shorten

_CHUNK = 256 * 1024
_SHOWN_REQUEST_IDS = 5
_SHOWN_FRAMES = 8
_OTHER_ARCHIVES = {
    b"PK\x03\x04": "zip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
    b"BZh91AY": "bzip2",
}


def triage(
    logs: Annotated[
        list[str],
        typer.Argument(metavar="LOG...", help="Server logs, plain or gzip; - is standard input."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if an engine died.")] = False,
) -> None:
    """Find the engine deaths and errors in vLLM logs, and name their root causes."""
    summary = Summary()
    for log in logs:
        reader = Triage()
        for chunk in _read(log):
            for incident in reader.feed(chunk, 0):
                summary.add(incident, log)
        for incident in reader.close():
            summary.add(incident, log)
    text = printable(_as_json(summary) if as_json else "\n".join(_as_text(summary)))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    if check and summary.counts["engine_death"]:
        raise typer.Exit(1)


def _read(log: str) -> Iterator[bytes]:
    """A log's content as UTF-8, whatever it is stored as."""
    try:
        with ExitStack() as stack:
            source = sys.stdin.buffer if log == "-" else stack.enter_context(Path(log).open("rb"))
            buffered = BufferedReader(source, _CHUNK)  # type: ignore[type-var]
            stack.callback(buffered.detach)
            # The second byte of gzip's mark may not have come through a pipe yet.
            zipped = buffered.peek(2)[:2] in (b"\x1f", b"\x1f\x8b")
            stream = stack.enter_context(gzip.GzipFile(fileobj=buffered)) if zipped else buffered
            yield from _as_utf8(_chunks(cast(BufferedIOBase, stream), log), log)
    except (OSError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {printable(log)}: {reason}.") from None


def _chunks(stream: BufferedIOBase, log: str) -> Iterator[bytes]:
    try:
        yield stream.read(8)
        while chunk := stream.read1(_CHUNK):
            yield chunk
    except EOFError:
        # What a crash leaves of a compressed log is still worth reading.
        print(f"Warning: {printable(log)} is cut short. Read what it holds.", file=sys.stderr)


def _as_utf8(chunks: Iterator[bytes], log: str) -> Iterator[bytes]:
    head = next(chunks, b"")
    for mark, name in _OTHER_ARCHIVES.items():
        if head.startswith(mark):
            raise UsageError(f"{printable(log)} is a {name} archive. Unpack it, or pipe it to -.")
    # A log that was truncated under its writer begins with a hole, which reads as zeros.
    encoding = encoding_of(head if any(head) else b"")
    for text in codecs.iterdecode(chain([head], chunks), encoding, "replace"):
        yield text.encode()


def _as_json(summary: Summary) -> str:
    incidents = []
    for group in summary.groups():
        fields = msgspec.to_builtins(group.first)
        del fields["at"], fields["detail"]
        head = {"kind": fields["kind"], "count": group.count, "log": group.log}
        incidents.append(head | {"signature": group.first.signature} | fields)
    report = {
        "engine_deaths": summary.counts["engine_death"],
        "cancelled_errors": summary.counts["cancelled_error"],
        "cancelled_as_context": summary.cancelled_as_context,
        "incidents": incidents,
    }
    return json.dumps(report, indent=2)


def _as_text(summary: Summary) -> Iterator[str]:
    counts = summary.counts
    yield (
        f"Engine deaths: {counts['engine_death']}   CancelledErrors: {counts['cancelled_error']}   "
        f"Cancel scopes: {counts['cancel_scope']}   Other exceptions: {counts['exception']}"
        + (f"   Hangs: {counts['hang']}" if counts["hang"] else "")
    )
    for group in summary.groups():
        yield f"\n{group.count} x {group.first.signature}"
        for label, value in _details(group):
            yield f"  {label:<9}" + value.replace("\n", "\n" + " " * 11)


def _details(group: Group) -> Iterator[tuple[str, str]]:
    incident, cause = group.first, group.first.root_cause
    yield "first", f"{'standard input' if group.log == '-' else group.log}, line {incident.line}"
    if cause:
        yield "cause", shorten(f"{cause.type}: {cause.message}".removesuffix(": "), 600)
        if cause.frame:
            yield "in", cause.frame
        if incident.frames:
            yield "stack", "\n".join(incident.frames[:_SHOWN_FRAMES])
        if ids := cause.request_ids:
            more = len(ids) - _SHOWN_REQUEST_IDS
            rest = f" and {more} more" if more > 0 else ""
            yield "requests", ", ".join(ids[:_SHOWN_REQUEST_IDS]) + rest
        if cause.advice:
            yield "advice", cause.advice
    if incident.kind == "hang":
        yield "says", shorten(incident.excerpt, 200)
    if incident.note:
        yield "note", incident.note
    if incident.cancelled_as_context:
        yield "note", "A CancelledError in this traceback is only its context."
    if incident.starting and incident.kind == "engine_death":
        yield "note", "The engine died while starting."
    if incident.aftermath:
        yield "note", "Raised while the server was going down."
    if incident.warning:
        yield "note", "vLLM logged it as a warning."
