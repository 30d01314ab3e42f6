"""The folder of a sharded index: index files, and `shards.json`, which names them."""

import errno
import json
import os
import re
import weakref
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar

NAME = "shards.json"
VERSION = 2
OUR_FILE = re.compile(r"[0-9a-f]{32}-(model|\d+-\d+)\.index")
OUR_DRAFT = re.compile(r"[0-9a-f]{32}-model\.json")


@dataclass(frozen=True)
class Manifest:
    next_id: int
    """In version 1 this only counts the rows that were offered, so a row may have a higher id."""
    offered: int
    model: str
    shards: list[list[tuple[str, int]]]
    """The name and the number of rows of each file of each shard."""
    probes: int | None
    version: int = VERSION

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / NAME
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["version"]) in (1, VERSION):
                shards = [[(name, int(rows)) for name, rows in files] for files in fields["shards"]]
                offered = int(fields["next_id" if version == 1 else "offered"])
                probes = None if fields.get("probes") is None else int(fields["probes"])
                manifest = cls(int(fields["next_id"]), offered, fields["model"], shards, probes, version)
                if shards and all(shards) and all(map(OUR_FILE.fullmatch, manifest.names())):
                    return manifest
                raise ValueError("it does not name the files of shards")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged ({error!r}); restore it from a copy") from error
        raise ValueError(f"{path} is of version {version}, from a later warpnear; upgrade it")

    def names(self) -> set[str]:
        return {self.model, *(name for files in self.shards for name, _ in files)}

    def draft(self, folder: Path) -> Path:
        """Writes this under a temporary name, and waits until the disk has it and the names of its files.

        Whoever wrote those files has waited for their contents.
        """
        for name in self.names():
            if not (folder / name).exists():
                raise FileNotFoundError(f"a worker saved {folder / name} elsewhere; use a shared file system")
        path = (folder / self.model).with_suffix(".json")
        with path.open("w") as file:
            json.dump(asdict(self), file)
            file.flush()
            os.fsync(file.fileno())
        _sync(folder)
        return path

    def delete_other_files(self, folder: Path) -> None:
        """Deletes the files of earlier saves, whole or cut short: at once, or when their `Claim` ends."""
        names = self.names()
        for path in list(folder.iterdir()):
            if path.name not in names and (OUR_FILE.fullmatch(path.name) or OUR_DRAFT.fullmatch(path.name)):
                if claim := Claim.live.get(path):
                    weakref.finalize(claim, _delete, path, os.getpid())
                else:
                    path.unlink(missing_ok=True)


class Claim:
    """Keeps a file for as long as an index of this process would need it to make a lost shard again."""

    live: ClassVar["weakref.WeakValueDictionary[Path, Claim]"] = weakref.WeakValueDictionary()

    @classmethod
    def on_shards(cls, folder: Path, manifest: Manifest) -> list["Claim"]:
        return [cls.live.setdefault(folder / name, cls()) for files in manifest.shards for name, _ in files]


def _delete(path: Path, process: int) -> None:
    # A forked child's claims end with it, but its parent's do not.
    if os.getpid() == process:
        path.unlink(missing_ok=True)


def prepare(folder: Path) -> None:
    """Makes the folder, or checks that what is in it may be replaced."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        _sync(path.parent)
    if (folder / NAME).exists():
        Manifest.read(folder)


def publish(draft: Path) -> None:
    """Replaces the folder's manifest in one step, and waits until the disk has that."""
    draft.replace(draft.with_name(NAME))
    _sync(draft.parent)


def _sync(folder: Path) -> None:
    # Windows cannot open a folder.
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # The answer of a file system that has no such call.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(descriptor)
