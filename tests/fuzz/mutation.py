"""Changes one value of the JSON in an input. Changing bytes seldom gives a field a value of another type."""

import json
import re

_ODD = [None, True, 0, -1, 1.5, 2**53, 2**64, 1e308, "", "a\nb", "\0", "\ud800", "\x1b[2J", "..", [], {}, [[]], [None]]


def with_another_value(data, random, mutate_bytes):
    """None if the object that it picks is no JSON."""
    text = data.decode(errors="surrogateescape")
    starts = [found.start() for found in re.finditer(r'\{"', text)]
    try:
        value, end = json.JSONDecoder().raw_decode(text, start := random.choice(starts))
        holder, key = random.choice(places := list(_places(value)))
        old, way = holder[key], random.randrange(5)
        if way == 0:
            del holder[key]
        elif way == 1:
            other, name = random.choice(places)
            holder[key] = json.loads(json.dumps(other[name]))
        elif way == 2 and isinstance(old, str):
            holder[key] = mutate_bytes(old.encode(errors="replace"), len(old) + 64).decode(errors="replace")
        else:
            holder[key] = random.choice(_ODD)
        return (text[:start] + json.dumps(value) + text[end:]).encode(errors="surrogateescape")
    except (IndexError, ValueError, RecursionError):
        return None


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
