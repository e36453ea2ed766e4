"""The limit of open files, which every server needs raised."""

import resource

_RESERVED = 64  # descriptors for all but connections


def raise_limit() -> int:
    """As far as is allowed. Returns the new limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


def connections_allowed(wanted: int) -> int:
    """`wanted`, or fewer if the process would run out of descriptors."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(wanted, max(descriptors - _RESERVED, descriptors // 2))
