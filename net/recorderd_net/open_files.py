"""The limit of open files, which every server needs raised."""

import resource

_IN_PLACE_OF_INFINITY = 10_240  # macOS reports a ceiling that it does not grant
_RESERVED = 64  # descriptors for all but connections


def raise_limit() -> int:
    """As far as is allowed. Returns the new limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _IN_PLACE_OF_INFINITY if most == resource.RLIM_INFINITY else most
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


def connections_allowed(wanted: int) -> int:
    """`wanted`, or fewer if the process would run out of descriptors."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(wanted, max(descriptors - _RESERVED, descriptors // 2))
