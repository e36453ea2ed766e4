"""Token counts in one shape, whichever API reported them.

The four counts never overlap: `input_tokens` leaves out what was read from a cache or written to one, so a whole prompt
is the sum of three. `output_tokens` includes reasoning.
"""

from typing import Any

USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def token_counts(usage: object) -> dict[str, int]:
    """From the `usage` of any of the four APIs, as plain JSON, or from counts that have this shape already."""
    given: dict[str, Any] = usage if isinstance(usage, dict) else {}
    if "promptTokenCount" in given or "prompt_token_count" in given:  # Gemini, on the wire or from its SDK
        read, written = _count(given, "cachedContentTokenCount", "cached_content_token_count"), 0
        fresh = _count(given, "promptTokenCount", "prompt_token_count") - read
        fresh += _count(given, "toolUsePromptTokenCount", "tool_use_prompt_token_count")
        output = _count(given, "candidatesTokenCount", "candidates_token_count")
        output += _count(given, "thoughtsTokenCount", "thoughts_token_count")
    else:
        fresh = _count(given, "input_tokens", "prompt_tokens")
        output = _count(given, "output_tokens", "completion_tokens")
        details = given.get("input_tokens_details") or given.get("prompt_tokens_details")
        if isinstance(details, dict):  # OpenAI counts the cache within the input
            read, written = _count(details, "cached_tokens"), _count(details, "cache_write_tokens")
            fresh -= read + written
        else:
            read = _count(given, "cache_read_tokens", "cache_read_input_tokens")
            written = _count(given, "cache_write_tokens", "cache_creation_input_tokens")
    return dict(zip(USAGE, (max(fresh, 0), output, read, written), strict=True))


def _count(counts: dict[str, Any], name: str, other_name: str = "") -> int:
    count = counts.get(name, counts.get(other_name))
    return count if type(count) is int else 0
