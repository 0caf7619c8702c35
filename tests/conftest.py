"""Settings and fixtures for every test."""

import os
from pathlib import Path

import matplotlib as mpl
import pytest
from hypothesis import settings

mpl.use("Agg")

# The same examples on every run, and no deadline, so that a slow machine cannot fail a test.
settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=25)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets, for tests marked `realdata`."""
    folder = os.environ.get("HSFD_DATA")
    if not folder:
        pytest.skip("needs real data: set HSFD_DATA to the folder that holds it")
    return Path(folder)
