import pytest

from helpers.installed import output_of
from helpers.support import BUILD


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Dougong as CMake installs it, then moved, so that nothing can rely on an absolute path."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")
