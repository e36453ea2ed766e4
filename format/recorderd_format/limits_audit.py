"""The checker's limits."""

from recorderd_format.limits import *  # noqa: F403
from recorderd_format.limits import KIB, MIB

# The checker
KEY_FILE_BYTES = 16 * MIB  # a key file with its successions; a larger one is refused
LINE_NESTING = 64  # arrays and objects in a line; a deeper one fails FORMAT
OPEN_CALL_BYTES = 8 * MIB  # of calls that wait for an outcome at once; past it the oldest counts as having none
TIMELINE_BYTES = 8 * MIB  # of lines between a call and its outcome; past it `show` and CSV give each a row of its own
LISTED = 5_000  # entries in each list of a verdict; further ones are counted, and `show` names them
LISTED_CHARS = 8 * MIB  # of touched names in a verdict's list of calls outside; further calls are counted
UNPINNED_WITNESSES = 16  # for one record; statements of further ones are checked and not counted
WITNESS_SKEW_MS = 2000  # a statement dated this much before one of its lines is not counted
TOKEN_SKEW_MS = 1500  # the same for a token
TOKEN_ROUNDING_MS = 1000  # added to the lag, since many authorities give whole seconds
STRICT_LAG_SECONDS = 10  # the lag of `--strict`; a line that is vouched for later fails it
VALUE_BYTES = 256 * MIB  # a revealed value or a disclosure; a larger one is refused
SHOWN_VALUE_CHARS = 4 * KIB  # of one value in a timeline; the rest is cut, and `--json` has all of it
