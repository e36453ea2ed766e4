from tests.support.home import cli, daemon, home  # noqa: F401
