from tests.api.conftest import daemon  # noqa: F401
