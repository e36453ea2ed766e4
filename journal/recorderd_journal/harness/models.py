"""Checks a model against a harness's spec, and rewrites the spec for another."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from recorderd_format.errors import BadData
from recorderd_journal.harness.spec import BARE, SPEC_FILE, declared_model, listed, parse_spec, section


def bare_spec(name: object, ran: str) -> str:
    """For a run that was started with a name alone."""
    provider, model = declared_model({}, ran)
    return BARE + yaml.safe_dump({"name": name, "model": {"provider": provider, "id": model}}, sort_keys=False)


def check_model(settings: Mapping[str, Any], provider: str, model: str) -> None:
    """There is no catalogue of the world's models. A spec can list its own under `models`."""
    if not re.fullmatch(r"[\w.-]*", provider) or not re.fullmatch(r"\w[\w.:/@+\[\]-]{0,255}", model):
        raise BadData(f"unknown model {model!r} of the provider {provider!r}: that is not how either is spelled")
    if (known := settings.get("models")) is not None and not isinstance(known, list):
        raise BadData(f"`models` in {SPEC_FILE} must be a list")
    if known is not None and not is_named(settings, provider, model):
        raise BadData(f"unknown model '{model}': {SPEC_FILE} lists {', '.join(map(str, known))}")


def is_named(settings: Mapping[str, Any], provider: str, model: str) -> bool:
    """Whether the spec has this model: under `models`, as its own, or as a playbook's."""
    own = declared_model(settings)
    books = [book for book in listed(settings, "playbooks") if isinstance(book, Mapping)]
    used = [own, *((book.get("model_provider") or own[0], book.get("model")) for book in books)]
    return (provider, model) in used or any(
        name in listed(settings, "models") for name in (model, f"{provider}:{model}")
    )


def with_model(spec: str, changes: Mapping[str, str]) -> str:
    """The spec with another `id` or `provider`. Where it can, it changes those words alone, so comments survive."""
    node = _child(yaml.compose(spec, yaml.SafeLoader), "model")
    places = {key: _child(node, key) for key in changes}
    spans = {key: (node.start_mark.index, node.end_mark.index) for key, node in places.items() if node}
    if len(spans) == len(changes) and all(re.match(r"""[\w"']""", spec[start:end]) for start, end in spans.values()):
        for key in sorted(spans, key=spans.__getitem__, reverse=True):
            start, end = spans[key]
            spec = spec[:start] + yaml.safe_dump([changes[key]], default_flow_style=True)[1:-2] + spec[end:]
        return spec
    settings = parse_spec(spec)
    settings["model"] = {**section(settings, "model"), **changes}
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((value for name, value in reversed(pairs) if name.value == key), None)
