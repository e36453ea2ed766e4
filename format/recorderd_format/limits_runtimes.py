from recorderd_format.limits import *  # noqa: F403

# The hook
TOUCHED_BYTES = 176 * 1024  # all that one call touches; the rest is left out, and the call is partial
COMMAND_NESTING = 32  # shells within shells; what lies deeper is not read, and the call is partial
COMMAND_SPELLINGS = 64  # of one command, for the values of its variables; past it they count as unknown
REMEMBERED_SESSIONS = 1024  # whose project and open calls the hook keeps; the oldest are forgotten
OPEN_CALLS = 256  # of one Gemini CLI session, waiting for their outcome; the oldest then gets none
TOUCHED_STEPS = 200_000  # words, quotes and URLs read in one call's commands; past it the call is partial
NESTED_VALUES = 2_000_000  # in a field too deep for the C parser; past it the field is left out, as partial
