from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "dapsim", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("dapsim")


@pytest.fixture
def tmp_path(tmp_path_factory):
    """pytest's own is named after the test, whose words an error with a path would then match."""
    return tmp_path_factory.mktemp("t")


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder
