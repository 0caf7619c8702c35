"""Public files, pinned by commit and checksum, from a local folder or a cached download."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PublicFile:
    """The file `name` in the web folder `folder_url`, with the SHA-256 of its contents."""

    name: str
    folder_url: str
    sha256: str

    def fetch(self, cache: str | os.PathLike[str] | None) -> Path:
        """Find the file in ``$HSFD_DATA/paper`` if that is set, else download it once."""
        if folder := os.environ.get("HSFD_DATA"):
            return self._find(Path(folder).expanduser() / "paper")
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

    def _download(self, cache: str | os.PathLike[str] | None) -> Path:
        import pooch

        folder = pooch.os_cache("hsfd") if cache is None else cache
        try:
            return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", self.name, folder))
        except OSError as error:
            raise ConnectionError(
                f"Could not download {self.url} to {folder} ({type(error).__name__}). If you are "
                f"offline, copy the file to <folder>/paper/{self.name} and set HSFD_DATA=<folder>."
            ) from error
