"""Try each witness and authority, and compare their clocks with ours."""

import asyncio
import os
import time
from email.utils import parsedate_to_datetime

import aiohttp

from recorderd.doctor.finding import Finding
from recorderd_format import limits
from recorderd_format.errors import RecorderdError
from recorderd_net.http_client import http_session
from recorderd_net.urls import without_password
from recorderd_tsa.client import stamp
from recorderd_tsa.token import check_token
from recorderd_witness.client import WitnessClient

_SKEW_SECONDS = 1.5  # a checker takes a token that is this much older than its line, and no older
_FIX = "Check the URL, the network and any proxy. The daemon records meanwhile, and asks again."


def examine(witnesses: tuple[str, ...], authorities: tuple[str, ...]) -> list[Finding]:
    async def ask_all() -> list[list[Finding]]:
        async with http_session() as http:
            asked = [_witness(http, url) for url in witnesses] + [_authority(http, url) for url in authorities]
            return await asyncio.gather(*asked)

    return [finding for findings in asyncio.run(ask_all()) for finding in findings]


async def _witness(http: aiohttp.ClientSession, url: str) -> list[Finding]:
    try:
        key = await WitnessClient(http, url).key()
    except RecorderdError as error:
        return [Finding("witness", "problem", f"No statements: {error}.", _FIX)]
    found = [Finding("witness", "ok", f"The witness {without_password(url)} answers, with the key {key}.")]
    try:  # asking for a statement would leave a session in its memory
        asked = time.time()
        async with http.head(url, allow_redirects=False) as reply:
            return [*found, _clock(url, asked, parsedate_to_datetime(reply.headers["Date"]).timestamp())]
    except (aiohttp.ClientError, TimeoutError, KeyError, ValueError):
        return [*found, Finding("clock", "warning", f"{without_password(url)} does not tell its time.")]


async def _authority(http: aiohttp.ClientSession, url: str) -> list[Finding]:
    digest, asked = os.urandom(32), time.time()
    try:
        token = check_token(await stamp(http, url, digest), digest, None)
    except RecorderdError as error:
        return [Finding("authority", "problem", f"No timestamps: {error}.", _FIX)]
    found = Finding("authority", "ok", f"The timestamp authority {without_password(url)} gives tokens.")
    return [found, _clock(url, asked, token.time_ms / 1000)]


def _clock(url: str, asked: float, theirs: float) -> Finding:
    """Their time was read between our question and now, and may be cut to a whole second."""
    ahead, behind = asked - theirs, theirs - time.time()
    if max(ahead, behind) <= _SKEW_SECONDS:
        return Finding("clock", "ok", f"This clock agrees with {without_password(url)}.")
    return Finding(
        "clock",
        "warning" if 0 < behind < limits.STRICT_LAG_SECONDS else "problem",
        f"This clock is {max(ahead, behind):,.0f} s {'ahead of' if ahead > 0 else 'behind'} {without_password(url)}.",
        "Set it right (`timedatectl set-ntp true`), or records may fail a check of their times.",
    )
