"""Limits of witnesses and timestamp authorities, and of their clients."""

from recorderd_format.limits import *  # noqa: F403
from recorderd_format.limits import KIB, MIB

# The witness
WITNESS_REQUEST_BYTES = 4 * KIB  # a request's body; a longer one gets 413
WITNESS_RATE = 20_000  # requests a second from one address, unless --rate-limit says otherwise; then 429
WITNESS_CONNECTIONS = 4096  # open at once; one more closes the connection that has been quiet longest
WITNESS_HANDSHAKE_SECONDS = 5.0  # for TLS; then the connection is closed
WITNESS_OPEN_PAGES = 256  # pages of listings on their way out; one more cuts off the oldest
WITNESS_WAITING = 10_000  # requests waiting for a commit; more get 503
WITNESS_PAGE_ENTRIES = 2000  # in one page of a listing; the rest follow under `next`
WITNESS_SETTING_BYTES = 16 * MIB  # a file of keys, a seed or a token; a longer one is refused
WITNESS_DATABASE_SECONDS = 10.0  # for a connection, a lock or a query; then 503

# Asking a witness or an authority
VOUCHER_ANSWER_SECONDS = 15.0  # for one request; then the other party counts as unreachable
VOUCHER_CONNECTIONS = 128  # to one witness or authority; more requests wait their turn
VOUCHER_RETRY_AFTER_SECONDS = 600  # a longer Retry-After is cut to this
WITNESS_REPLY_BYTES = 16 * KIB  # a statement or a key; a longer reply is junk
WITNESS_PAGE_BYTES = 64 * MIB  # one page of a listing; a longer one is junk
WITNESS_LISTING_ENTRIES = 1_000_000  # in all pages of a listing; more is an error
WITNESS_LISTING_SECONDS = 600.0  # for all pages of a listing; then the witness counts as unreachable

# Timestamps
TSA_REQUEST_BYTES = 4 * KIB  # a request to our authority; a longer one gets 413
TSA_TOKEN_BYTES = 64 * KIB  # a whole response; a longer one fails
TSA_CERTIFICATES = 16  # in one token; one with more fails
TSA_ROOTS_BYTES = 16 * MIB  # a --ca-file; a longer one is refused
