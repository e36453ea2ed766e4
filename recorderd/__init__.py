"""A flight recorder for AI agents.

Each public name is imported when it is first used, so that the command line starts fast.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd.api.async_session import AsyncSession as AsyncSession
    from recorderd.api.resume import Resumed as Resumed
    from recorderd.api.resume import fork as fork
    from recorderd.api.resume import fork_points as fork_points
    from recorderd.api.resume import resume as resume
    from recorderd.api.session import Session as Session
    from recorderd.api.session import ToolCall as ToolCall
    from recorderd.control import Control as Control
    from recorderd.version import __version__ as __version__
    from recorderd_format.errors import BadData as BadData
    from recorderd_format.errors import RecorderdError as RecorderdError
    from recorderd_journal.fold import ContextState as ContextState
    from recorderd_journal.fold import materialize as materialize
    from recorderd_journal.fold import state_at_model_call as state_at_model_call
    from recorderd_journal.harness.spec import Harness as Harness
    from recorderd_journal.harness.tools import JOURNAL_TOOLS as JOURNAL_TOOLS
    from recorderd_journal.index.metrics import Metric as Metric
    from recorderd_journal.index.queries import RunIndex as RunIndex
    from recorderd_journal.reader import iter_events as iter_events
    from recorderd_journal.reader import read_events as read_events
    from recorderd_journal.reader import verify_chain as verify_chain
    from recorderd_journal.routing.control import RunControl as RunControl
    from recorderd_journal.routing.router import ModelRouter as ModelRouter
    from recorderd_journal.routing.server import ControlSocket as ControlSocket
    from recorderd_journal.rules import Redaction as Redaction
    from recorderd_journal.rules import Retention as Retention
    from recorderd_journal.values import plain as plain
    from recorderd_journal.writer import Journal as Journal

_NAMES = {
    "recorderd.api.async_session": "AsyncSession",
    "recorderd.api.resume": "Resumed fork fork_points resume",
    "recorderd.api.session": "Session ToolCall",
    "recorderd.control": "Control",
    "recorderd.version": "__version__",
    "recorderd_format.errors": "BadData RecorderdError",
    "recorderd_journal.fold": "ContextState materialize state_at_model_call",
    "recorderd_journal.index.metrics": "Metric",
    "recorderd_journal.index.queries": "RunIndex",
    "recorderd_journal.harness.tools": "JOURNAL_TOOLS",
    "recorderd_journal.reader": "iter_events read_events verify_chain",
    "recorderd_journal.routing.control": "RunControl",
    "recorderd_journal.routing.router": "ModelRouter",
    "recorderd_journal.routing.server": "ControlSocket",
    "recorderd_journal.rules": "Redaction Retention",
    "recorderd_journal.harness.spec": "Harness",
    "recorderd_journal.values": "plain",
    "recorderd_journal.writer": "Journal",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:  # a type checker that saw this would accept any name
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'recorderd' has no attribute {name!r}")
        return getattr(__import__(_MODULES[name], fromlist=[name]), name)

    def __dir__():
        return sorted(_MODULES)
