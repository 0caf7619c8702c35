"""The public files behind the real data sets, each pinned by commit and checksum."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

Cache = str | os.PathLike[str] | None


@dataclass(frozen=True)
class PublicFile:
    """The file `name` at `folder_url`, with its SHA-256; under HSFD_DATA it lies in `folder`."""

    folder: str
    name: str
    folder_url: str
    sha256: str

    def fetch(self, cache: Cache) -> Path:
        """Find the file in ``$HSFD_DATA`` if that is set, else download it once."""
        if folder := os.environ.get("HSFD_DATA"):
            return self._find(Path(folder).expanduser() / self.folder)
        return self._download(cache)

    @property
    def url(self) -> str:
        """Where the file is published."""
        return f"{self.folder_url}/{self.name}"

    def _find(self, folder: Path) -> Path:
        path = folder / self.name
        if not path.is_file():
            raise FileNotFoundError(
                f"HSFD_DATA is set, but {path} does not exist. Save {self.url} there, or unset "
                "HSFD_DATA to have it downloaded."
            )
        return path

    def _download(self, cache: Cache) -> Path:
        import pooch

        folder = pooch.os_cache("hsfd") if cache is None else cache
        try:
            return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", self.name, folder))
        except OSError as error:
            raise ConnectionError(
                f"Could not download {self.url} to {folder} ({type(error).__name__}). If you are "
                f"offline, copy it to <folder>/{self.folder}/{self.name} and set "
                "HSFD_DATA=<folder>."
            ) from error


_PINS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))

FILES = {
    name: PublicFile(source["folder"], name, source["url"], sha256)
    for source in _PINS["source"]
    for name, sha256 in source["sha256"].items()
}
