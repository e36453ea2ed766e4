from itertools import count

from recorderd.audit.render import transcript_sentences

_ids = count()


def event(name, **fields):
    return {"hook_event_name": name, **fields}


def prompt(text):
    return event("UserPromptSubmit", prompt=text)


def stop(text):
    return event("Stop", last_assistant_message=text)


def call(tool, given, result, *, failed=False, **fields):
    about = {"tool_name": tool, "tool_input": given, "tool_use_id": f"c{next(_ids)}", **fields}
    outcome = event("PostToolUseFailure", error=result) if failed else event("PostToolUse", tool_response=result)
    return event("PreToolUse", **about), outcome | about


def bash(command, output, **fields):
    return call("Bash", {"command": command}, {"stdout": output, "stderr": ""}, **fields)


def flat(entries):
    for entry in entries:
        yield entry
        yield from flat(entry.children)


def entries_of(window):
    return [*flat(entry for _, entries in window.turns for entry in entries)]


def said(transcript):
    """Each piece of content, with its entry's title and its proof."""
    return [
        (transcript_sentences.title(entry), block.text, block.proof)
        for entry in entries_of(transcript.window())
        for block in entry.blocks
        if not block.minor
    ]
