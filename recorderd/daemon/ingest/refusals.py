"""Counts each refused event as lost in its session, whoever sent it, in so few lines that junk cannot fill the disk."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec

from recorderd.daemon.ingest.messages import Message
from recorderd.daemon.ingest.sequencer import Answer, FutureReply, Reply
from recorderd.daemon.tenant import Sender, Tenant
from recorderd_format import limits
from recorderd_net.rate_limit import TokenBucket

NO_SESSION = "unknown"

_ROUTE = ("policy", "root")  # they shape a record that is new
_Envelope = msgspec.defstruct("envelope", [(name, Any, None) for name in ("session_id", "id", *_ROUTE)])
_SESSION = re.compile(rb'"session_id"\s*:\s*("(?:[^"\\]|\\.){1,%d}+")' % limits.SESSION_ID_CHARS)
_SECONDS_A_LINE = 10
_RECORD_LINES = 16  # what a count costs in a record that is not open, and so may be new
_LAST_RECORDS = 8  # of those, how many get their own count at a close
_REMEMBERED = 4096

Submit = Callable[[Message, Sender, Reply], None]


class _Account:
    """Of one sender."""

    def __init__(self) -> None:
        self.lines = TokenBucket(1 / _SECONDS_A_LINE, burst=limits.REFUSAL_LINES)
        self.waiting: dict[str, Message] = {}  # counts that are in no line yet, by session id
        self.timer: asyncio.TimerHandle | None = None


class _CountedReply:
    def __init__(self, reply: Reply, why: str, unwritten: Callable[[], object]) -> None:
        self._reply, self._why, self._unwritten = reply, why, unwritten

    def answer(self, answer: Answer) -> None:
        if answer["ok"] or answer.get("counted"):
            answer = {"ok": False, "error": self._why, "counted": True}
        else:
            self._unwritten()
        self._reply.answer(answer)

    def waiting(self, wait_ms: int) -> None:
        pass


class Refusals:
    def __init__(self, submit: Submit, is_open: Callable[[Sender, str], bool]) -> None:
        self.accounts: dict[Sender, _Account] = {}
        self._submit = submit
        self._is_open = is_open
        self._counted: dict[tuple[Sender, str, str | None], None] = {}  # the latest, the oldest first

    def count(self, loss: Message, sender: Sender, reply: Reply, why: str) -> None:
        """Answers once the count is on disk; in a flood, at once."""
        key = sender, loss.session_id, loss.id
        counted = _CountedReply(reply, why, lambda: self._counted.pop(key, None))
        if key in self._counted:
            counted.answer({"ok": True})
            return
        if loss.id:
            self._counted[key] = None
            if len(self._counted) > _REMEMBERED:
                del self._counted[next(iter(self._counted))]
        account = self.accounts.get(sender) or self.accounts.setdefault(sender, _Account())
        if loss.session_id not in account.waiting and self._affords(account, sender, loss.session_id):
            self._submit(loss, sender, counted)
        else:
            loss.id = None
            self._keep(account, sender, loss)
            counted.answer({"ok": True})

    def before(self, message: Message, sender: Sender) -> None:
        """A session's count goes in before its next event, which may be its last."""
        if (account := self.accounts.get(sender)) and (loss := account.waiting.pop(message.session_id, None)):
            self._write(loss, sender)

    async def write_all(self, tenant: Tenant | None = None) -> None:
        """As a tenant's records are closed, or everyone's."""
        replies = []
        for sender in [sender for sender in self.accounts if tenant in (None, sender.tenant)]:
            account = self.accounts.pop(sender)
            if account.timer:
                account.timer.cancel()
            others = [name for name in account.waiting if name != NO_SESSION and not self._is_open(sender, name)]
            if rest := sum(account.waiting.pop(name).lost or 0 for name in others[_LAST_RECORDS:]):
                _add(account.waiting, Message(NO_SESSION, lost=rest))
            replies += [self._write(loss, sender) for loss in account.waiting.values()]
        await asyncio.gather(*replies)

    def _affords(self, account: _Account, sender: Sender, session_id: str) -> bool:
        cost, now = 1 if self._is_open(sender, session_id) else _RECORD_LINES, time.monotonic()
        if enough := account.lines.tokens(now) >= cost:
            account.lines.charge(cost, now)
        return enough

    def _keep(self, account: _Account, sender: Sender, loss: Message) -> None:
        full = len(account.waiting) >= limits.LOST_SESSIONS and loss.session_id not in account.waiting
        if full and not self._is_open(sender, loss.session_id):
            loss = Message(NO_SESSION, lost=loss.lost)
        _add(account.waiting, loss)
        if not account.timer:
            account.timer = asyncio.get_running_loop().call_later(_SECONDS_A_LINE, self._write_some, account, sender)

    def _write_some(self, account: _Account, sender: Sender) -> None:
        account.timer = None
        waiting, account.waiting = account.waiting, {}
        for loss in waiting.values():
            if self._affords(account, sender, loss.session_id):
                self._write(loss, sender)
            else:
                self._keep(account, sender, loss)

    def _write(self, loss: Message, sender: Sender) -> FutureReply:
        def keep_if_unwritten(reply: "asyncio.Future[Answer]") -> None:
            if not reply.cancelled() and reply.result().get("retry") and (account := self.accounts.get(sender)):
                self._keep(account, sender, loss)

        reply = FutureReply()
        reply.add_done_callback(keep_if_unwritten)
        self._submit(loss, sender, reply)
        return reply


def _add(waiting: dict[str, Message], loss: Message) -> None:
    if earlier := waiting.get(loss.session_id):
        earlier.lost = (earlier.lost or 0) + (loss.lost or 0)
    else:
        waiting[loss.session_id] = loss


def loss_of(data: bytes) -> Message | None:
    """The count that stands for a refused message. None if that names no session."""
    fields: dict[str, Any] = {}
    try:
        fields = msgspec.structs.asdict(msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=_Envelope))
    except (ValueError, msgspec.DecodeError, RecursionError):  # cut at the limit, say
        if (at := data.find(b'"session_id"')) >= 0 and (named := _SESSION.match(data, at)):
            with suppress(ValueError, msgspec.DecodeError):
                fields = {"session_id": msgspec.json.decode(named[1])}
    if not fields.get("session_id"):
        return None
    # An id of its own, so that a repeat counts once and the message can still be sent again, mended.
    if isinstance(sent_id := fields.pop("id", None), str):
        fields |= {"id": sha256(f"refused {sent_id}".encode()).hexdigest()[:24]}
    for attempt in (fields, {name: value for name, value in fields.items() if name not in _ROUTE}):
        with suppress(msgspec.ValidationError):
            loss = msgspec.convert({**attempt, "lost": 1}, Message)
            loss.late = bool(loss.id) and b'"late"' in data
            return loss
    return None
