import pytest
from anthropic.types import Usage

from recorderd import BadData, Harness, Journal
from tests.journal.support import payloads


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("logging: {redcat: {keys: [email]}}", "redcat"),
        ("logging: {trace_dir: 5}", "trace_dir"),
        ("context: {tool_results: {max_inline_bytes: 10k}}", "max_inline_bytes"),
        ("context: {tool_results: {preview_head_bytes: -5}}", "preview_head_bytes"),
        ("memory: {entries: 3}", "entries"),
        ('files: ["a\\0"]', "no file can"),
    ],
)
def test_a_wrong_setting_is_refused_by_name_before_anything_is_written(folder, spec, cause):
    (folder / "harness.yaml").write_text(spec)
    with pytest.raises(BadData, match=cause):
        Journal(folder)
    assert not (folder / ".hiveloom").exists()


def test_wrong_arguments_are_refused_at_the_start(folder):
    for options in ({"redact": {"keys": ["email"]}}, {"retention": {"days": 1}}):
        with pytest.raises(BadData, match="takes a recorderd"):
            Journal("h", trace_dir=folder, **options)
    with pytest.raises(BadData, match="no harness folder"):
        Harness.load(folder)


def test_settings_are_read_as_people_type_them(folder, caplog):
    (folder / "harness.yaml").write_text(
        "logging: {level: Summary, snapshot_files: 'false'}\nmemory:\nfiles: [agnet.py]"
    )
    with Journal(folder) as journal:
        journal.model_call(messages=[])
    assert "contents" not in payloads(journal.path, "run_started")[0]["harness"]
    assert not payloads(journal.path, "model_call")
    assert "agnet.py" in caplog.text


def test_usage_is_taken_as_providers_give_it(folder):
    with Journal("h", trace_dir=folder) as journal:
        journal.model_response(usage=Usage(input_tokens=1, output_tokens=2, cache_read_input_tokens=4))
        journal.model_response(usage={"prompt_tokens": 10, "completion_tokens": 20, "cache_write_tokens": None})
    totals = payloads(journal.path, "run_finished")[0]["execution"]["usage"]
    assert totals == {"input_tokens": 11, "output_tokens": 22, "cache_read_tokens": 4, "cache_write_tokens": 0}
