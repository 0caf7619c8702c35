"""What the manual calls after a plain ``import hsfd`` is there in a new process."""

import subprocess
import sys


def test_subpackages_need_no_import_of_their_own(pytestconfig):
    script = "import hsfd; hsfd.prepare.to_series, hsfd.datasets.victoria, hsfd.plots.plot_forecast"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=pytestconfig.rootpath)
