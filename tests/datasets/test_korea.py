import hashlib
import socket
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest

from hsfd.datasets.files import FILES
from hsfd.datasets.korea import election, electricity

PINNED = {name: file for name, file in FILES.items() if file.folder == "paper"}
VOTES = "170509_Elec_Data-utf8.csv"


def point_at(monkeypatch, port, folder):
    """Make every download go to a loopback port, and expect the files in `folder`."""
    monkeypatch.delenv("HSFD_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for key, file in PINNED.items():
        digest = hashlib.sha256((folder / file.name).read_bytes()).hexdigest()
        local = replace(file, folder_url=f"http://127.0.0.1:{port}", sha256=digest)
        monkeypatch.setitem(FILES, key, local)


@pytest.fixture
def folder(tmp_path):
    """Made-up files, laid out as the real ones are."""
    folder = tmp_path / "paper"
    folder.mkdir()
    curves = pd.DataFrame({"Hour": [1, 2], "2008. 09": [900, 1100], "2008. 10": [800, 1200]})
    curves.to_excel(folder / "electricity.xlsx", index=False)
    for name, values in {"temperature": [14.0, 21.0], "cloudiness": [3.0, 5.0]}.items():
        weather = pd.DataFrame({"year and month": ["2008-10", "2008-09"], name: values})
        weather.to_excel(folder / f"{name}.xlsx", index=False)
    rows = [
        [0, 0, district, "도", ballot, "당", "이름", "이름", age, 12.5, 300.0, 90000, share, 1]
        for district, age, shares in [
            ("나", 40, [40, 20, 20, 15, 5]),
            ("가", 50, [9, 36, 45, 5, 5]),
        ]
        for ballot, share in enumerate(shares, start=1)
    ]
    pd.DataFrame(rows).add_prefix("열").to_csv(folder / VOTES, index=False)
    return folder


@pytest.fixture
def server(folder, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        point_at(monkeypatch, server.server_port, folder)
        yield server
        server.shutdown()


@pytest.fixture
def offline(folder, monkeypatch):
    # A port that is bound but not listening refuses connections, and no one else can take it.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_at(monkeypatch, closed.getsockname()[1], folder)
        yield


def test_electricity_is_downloaded_and_matched_by_month(server, tmp_path):
    data = electricity(cache=tmp_path / "cache")
    october = data.sel(month="2008-10-01")
    assert october.consumption.values.tolist() == [800, 1200]
    assert (october.temperature, october.cloudiness) == (14, 3)
    assert "KOSIS" in data.attrs["source"]


def test_election_keeps_the_file_order_and_closes_three_shares(server, tmp_path):
    data = election(cache=tmp_path / "cache")
    assert data.district.values.tolist() == ["나", "가"]
    assert data.age.values.tolist() == [40, 50]
    np.testing.assert_allclose(data.share, [[0.5, 0.25, 0.25], [0.1, 0.4, 0.5]])
    assert "OhmyNews" in data.attrs["source"]


def test_a_file_is_downloaded_only_once(server, folder, tmp_path):
    first = election(cache=tmp_path / "cache")
    (folder / VOTES).unlink()
    assert election(cache=tmp_path / "cache").identical(first)


def test_a_changed_file_is_refused_and_not_kept(server, folder, tmp_path):
    (folder / VOTES).write_text("something else")
    with pytest.raises(ValueError, match="SHA256"):
        election(cache=tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_offline_message_gives_the_remedy(offline, tmp_path):
    with pytest.raises(ConnectionError, match="electricity.xlsx.*offline.*HSFD_DATA"):
        electricity(cache=tmp_path / "cache")


def test_a_local_folder_needs_no_network(offline, folder, monkeypatch):
    monkeypatch.setenv("HSFD_DATA", str(folder.parent))
    assert electricity().consumption.shape == (2, 2)
    (folder / "cloudiness.xlsx").unlink()
    with pytest.raises(FileNotFoundError, match="cloudiness.xlsx.*unset HSFD_DATA"):
        electricity()


@pytest.mark.realdata
def test_real_files_match_their_checksums_and_the_paper(data_dir):
    for file in FILES.values():
        contents = (data_dir / file.folder / file.name).read_bytes()
        assert hashlib.sha256(contents).hexdigest() == file.sha256
    consumption = electricity().consumption
    assert consumption.shape == (108, 24)
    np.testing.assert_allclose(consumption.mean("hour"), 1000, rtol=0.02)
    assert election().share.shape == (250, 3)
