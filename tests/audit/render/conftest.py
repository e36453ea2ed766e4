import pytest


@pytest.fixture
def report(folder, cli):
    def run(*args, status=0):
        assert cli("report", *args, "-o", folder / "report.html").exit_code == status
        return folder / "report.html"

    return run
