"""The objects under one address on S3 or other remote storage, by their names below it."""

from pathlib import Path, PurePath

import fsspec

from orchestrator.credentials import redact
from orchestrator.errors import UserError


class Bucket:
    """Never makes a bucket, and needs no right beyond its own prefix."""

    def __init__(self, url: str) -> None:
        self.url = redact(url.rstrip("/"))
        self._fs, root = fsspec.url_to_fs(url, use_listings_cache=False, skip_instance_cache=True)
        self._root = root.rstrip("/")

    def sizes(self) -> dict[str, int]:
        """Raises FileNotFoundError if there is no such bucket."""
        try:
            found = self._fs.find(self._root, detail=True)
        except PermissionError:
            # On finding nothing, s3fs asks for an object with the prefix's own name, which lies outside it.
            # A narrower listing does not, and so is refused only if listing is.
            self._fs.find(self._root, prefix=".")
            return {}
        if self._root in found:
            raise UserError(f"{self.url} is a file, and an output is a folder. Choose another --output.")
        names = {path.removeprefix(f"{self._root}/"): info["size"] for path, info in found.items()}
        return {name: size for name, size in names.items() if ".." not in name.split("/")}

    def read(self, name: str) -> bytes | None:
        try:
            return self._fs.cat_file(f"{self._root}/{name}")
        except FileNotFoundError:
            return None
        except PermissionError:
            # S3 answers so for a missing object too, if the keys may not list the whole bucket.
            if name in self.sizes():
                raise
            return None

    def download(self, name: str, folder: Path) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        self._fs.get_file(f"{self._root}/{name}", str(folder / name))

    def write(self, name: str, content: bytes) -> None:
        path = f"{self._root}/{name}"
        # Only paths from a root have folders. The others start with a bucket, which this call would make.
        if PurePath(path).anchor:
            self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        self._fs.pipe_file(path, content)

    def delete(self, name: str) -> None:
        self._fs.rm_file(f"{self._root}/{name}")

    def in_the_way(self, *names: str) -> UserError:
        return UserError(
            f"The sweep would overwrite {', '.join(f'{self.url}/{name}' for name in names)}, which pinsweep "
            "did not write or which has been changed since. Move or rename it, or choose another --output."
        )
