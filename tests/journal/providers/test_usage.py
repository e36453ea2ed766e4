import pytest

from recorderd_journal.providers.usage import token_counts

CACHE = {"cached_tokens": 60, "cache_write_tokens": 30}


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        (
            {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30},
            [10, 5, 60, 30],
        ),
        ({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": CACHE}, [10, 5, 60, 30]),
        ({"input_tokens": 100, "output_tokens": 5, "input_tokens_details": CACHE}, [10, 5, 60, 30]),
        (
            {"promptTokenCount": 70, "cachedContentTokenCount": 60, "candidatesTokenCount": 2, "thoughtsTokenCount": 3},
            [10, 5, 60, 0],
        ),
        ({"prompt_token_count": 10, "candidates_token_count": 5, "thoughts_token_count": None}, [10, 5, 0, 0]),
        ({"prompt_tokens": 10, "completion_tokens": "5", "prompt_tokens_details": None}, [10, 0, 0, 0]),
        (None, [0, 0, 0, 0]),
    ],
)
def test_each_api_s_usage_gives_four_counts_that_do_not_overlap(usage, counts):
    assert list(token_counts(usage).values()) == counts
    assert token_counts(token_counts(usage)) == token_counts(usage)
