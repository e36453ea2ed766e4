"""What `recorderd show` prints for a person: a timeline, or with a journal a transcript."""

import sys
from collections.abc import Mapping, Sequence

import click

from recorderd.audit.collection.placement import Placed
from recorderd.audit.disclosure.values import ProofStatus, ShownValue
from recorderd.audit.render import boundary_sentences, sentences, transcript_sentences
from recorderd.audit.render.transcript_text import Folded, folded, plain_text, visible
from recorderd.audit.transcript.entries import Block, Proof, TranscriptEntry
from recorderd.audit.transcript.transcript import Observed, Transcript
from recorderd.audit.verify.timeline import Step
from recorderd_format.local_time import local_clock, local_day
from recorderd_format.text import printable

_VALUE_COLOURS = {ProofStatus.PROVEN: "cyan", ProofStatus.NOT_CHECKABLE: None, ProofStatus.MISMATCH: "red"}
_PROOF_COLOURS = {Proof.UNVOUCHED: "yellow", Proof.RECORD_FAILS: "red", Proof.MISMATCH: "red"}
_KIND_COLOURS = {"prompt": "blue", "error": "red", "event": "bright_black", "compaction": "bright_black"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "bright_black"}
_PAGE = 200  # entries that are read at a time
_SHORT = 80  # characters of a prompt or an answer that stay on its own line


class _Screen:
    def __init__(self) -> None:
        self._coloured = sys.stdout.isatty()
        self._day = ""

    def _head_day(self, at_ms: int) -> None:
        if (day := local_day(at_ms)) != self._day:
            self._print(f"{'LINE':>6}  {day}")
        self._day = day

    def _print(self, text: str, colour: str | None = None) -> None:
        sys.stdout.write(f"{self._styled(printable(text), colour)}\n")

    def _styled(self, text: str, colour: str | None) -> str:
        return click.style(text, colour) if colour and self._coloured else text


class TimelineText(_Screen):
    of_boundary = False

    def __init__(self, follow: bool) -> None:
        super().__init__()
        self._follow = follow
        self._agent: tuple[str, str] | None = None

    def step(self, step: Step, values: Sequence[ShownValue]) -> None:
        self._head_day(step.at_ms)
        if step.agent and step.agent != self._agent:
            self._print(f"{'':22}┌ subagent {step.agent[1]} {step.agent[0]}")
        self._agent = step.agent

        nest, marks = "│ " if step.agent else "", sentences.marks(step)
        what, details = nest + sentences.title(step), [f"[{mark}]" for mark in marks]
        if step.is_tool:
            took, result = step.took_ms, "asked" if self._follow and step.is_call else step.result
            what = f"{what:20} {result:10} {'' if took is None else sentences.duration(took):>8}"
            if step.outside:
                details.insert(0, f"OUTSIDE: {', '.join(sentences.outside_words(step.outside))}")
            details += sentences.inside_names(step)
        elif step.cause:
            what += f" ({step.cause})"
        meaning = sentences.meaning(step)
        plain = None if step.is_tool or meaning else "bright_black"
        colour = "yellow" if step.outside else "magenta" if marks and step.answers is None else plain
        time = local_clock(step.at_ms, millis=True)
        self._print(f"{step.seq:6}  {time}  {what}  {'  '.join(details)}".rstrip(), colour)
        if meaning:
            self._print(f"{'':22}{nest}  {meaning}")
        for value in values:
            self._print(f"{'':22}{nest}  {value.field} ({value.proof}): {value.text}", _VALUE_COLOURS[value.proof])

    def observation(self, placed: Placed, *, elsewhere: bool = False) -> None:
        self._head_day(at_ms := placed.recorded.observation.at_ms)
        what = _observed(placed, in_timeline=not (elsewhere or self.of_boundary), elsewhere=elsewhere)
        text = f"{placed.seq if self.of_boundary else '':6}  {local_clock(at_ms, millis=True)}  {what}"
        self._print(text, "yellow" if placed.recorded.outside else None)


class TranscriptText(_Screen):
    """Each line of content has a bar before it, so that none can pass for one of ours."""

    def __init__(self, values: Mapping[int, Sequence[ShownValue]], *, outside: bool, full: bool) -> None:
        """`values` are further ones to show, by seq."""
        super().__init__()
        self._values, self._outside, self._full = values, outside, full

    def transcript(self, transcript: Transcript, observed: Observed, elsewhere: Sequence[Placed]) -> None:
        for start in range(0, len(transcript), _PAGE):
            for turn, entries in transcript.window(start, _PAGE, observed).turns:
                self._head_day(entries[0].at_ms)
                if turn.number and turn.position >= start and not self._outside:
                    self._print("")
                    self._print(" · ".join([f"━━ Turn {turn.number:,}", *transcript_sentences.figures(turn)]), "cyan")
                for entry in entries:
                    self._entry(entry, "")
        for placed in elsewhere:
            self._print(f"{'':18}{_observed(placed, in_timeline=False, elsewhere=True)}", "yellow")
        self._print("")
        self._print(" · ".join(transcript_sentences.totals(transcript)))
        for note in transcript_sentences.notes(transcript):
            self._print(note)

    def _entry(self, entry: TranscriptEntry, nest: str) -> None:
        if self._outside and not entry.outside:
            return
        if not entry.continued:
            self._own_lines(entry, nest)
        for child in entry.children:
            self._entry(child, f"{nest}    ")

    def _own_lines(self, entry: TranscriptEntry, nest: str) -> None:
        told, step, indent = transcript_sentences, entry.step, f"{'':18}{nest}"
        blocks = [block for block in entry.blocks if self._full or not block.minor]
        if entry.kind == "call" and entry.result == "completed" and not self._full:
            blocks = [block for block in blocks if block.text or block.label or not block.proof.holds]
        what = told.title(entry)
        if not any(block.form == "command" for block in blocks) and (subject := told.subject(entry)):
            what += f" {subject}"
        about = [entry.result, told.took(entry), entry.agent and f"subagent {entry.agent[1]}", entry.proof]
        what += f" ({', '.join(said)})" if (said := [*filter(None, about)]) else ""
        what += "".join(
            [*(f"  OUTSIDE: {one}" for one in told.outside(entry)), *(f"  [{one}]" for one in told.marks(entry))]
        )
        if entry.kind in ("prompt", "answer") and len(blocks) == 1 and 0 < len(text := blocks[0].text) <= _SHORT:
            what, blocks = (f"{what}: {text}", []) if text.isprintable() else (what, blocks)
        colour = "yellow" if entry.outside else "red" if entry.result == "failed" else _KIND_COLOURS.get(entry.kind)
        self._head_day(entry.at_ms)
        lead = f"{step.seq if step else '':6}  {local_clock(entry.at_ms)}  {nest}"
        self._print(lead + what, _PROOF_COLOURS.get(entry.proof or Proof.PROVEN, colour))
        if step and (meaning := sentences.meaning(step)):
            self._print(f"{indent}  {meaning}")
        for place, block in enumerate(blocks):
            if place and not block.label and blocks[place - 1].form != "command":
                block = block._replace(label="result")
            self._block(block, indent, with_proof=any(other.proof is not block.proof for other in entry.blocks))
        for value in self._values.get(step.seq, ()) if step else ():
            self._print(f"{indent}  {value.field} ({value.proof}): {value.text}", _VALUE_COLOURS[value.proof])
        for placed in entry.observed:
            if placed.recorded.outside or (self._full and not self._outside):
                self._print(indent + _observed(placed), "yellow" if placed.recorded.outside else "bright_black")
        if not (self._full or self._outside) and (inside := told.observed_inside(entry)):
            self._print(
                f"{indent}  ↳ observed{'' if entry.kind == 'call' else ' afterwards'}: {inside}", "bright_black"
            )
        if entry.unlisted and not self._outside:
            self._print(f"{indent}  and {entry.unlisted:,} more, which are listed without --journal", "bright_black")

    def _block(self, block: Block, indent: str, *, with_proof: bool) -> None:
        if block.proof is Proof.MISMATCH:
            self._print(f"{indent}  mismatch: {transcript_sentences.PROOFS[block.proof]}", "red")
            return
        name = block.label or ("command" if block.form == "command" else "")
        if label := f"{name} ({block.proof})".lstrip() if with_proof else block.label:
            self._print(f"{indent}├ {label}", _PROOF_COLOURS.get(block.proof, "bright_black"))
        parts = Folded(plain_text(block), "") if self._full else folded(block)
        self._content(parts.start, block.form, indent)
        if parts.rest:
            self._print(f"{indent}┊ {parts.more}, which --full shows", "bright_black")
        self._content(parts.end, block.form, indent)

    def _content(self, text: str, form: str, indent: str) -> None:
        bar = self._styled("│", "red" if form == "error" else "bright_black")
        for number, line in enumerate(visible(text).split("\n") if text else ()):
            lead = "" if form != "command" else "  " if number else "$ "
            colour = _DIFF_COLOURS.get(line[:1]) if form == "diff" else None
            sys.stdout.write(f"{indent}{bar} {lead}{self._styled(line, colour)}\n")


def _observed(placed: Placed, *, in_timeline: bool = True, elsewhere: bool = False) -> str:
    marks = boundary_sentences.place(placed, in_timeline=in_timeline)
    marks += [f"in {placed.session}"] * (elsewhere and not placed.call)
    lead = "  ↳ " if placed.call and in_timeline else "· "
    what = lead + "OUTSIDE: " * placed.recorded.outside + boundary_sentences.action(placed.as_json())
    return "  ".join([what, *(f"[{mark}]" for mark in marks)])
