from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public():
    """Return the directory of third-party data sets, which is outside the repository."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "public"
    if not directory.is_dir():
        pytest.skip("needs the public data in ../shared/public")
    return directory
