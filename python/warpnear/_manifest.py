"""The folder of a sharded index: index files, and `shards.json`, which names them."""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path

NAME = "shards.json"
VERSION = 1
OUR_FILE = re.compile(r"[0-9a-f]{32}-(model|\d+-\d+)\.index")


@dataclass(frozen=True)
class Manifest:
    next_id: int
    model: str
    shards: list[list[tuple[str, int]]]
    """The name and the number of rows of each file of each shard."""

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / NAME
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["version"]) == VERSION:
                shards = [[(name, int(rows)) for name, rows in files] for files in fields["shards"]]
                manifest = cls(int(fields["next_id"]), fields["model"], shards)
                if shards and all(shards) and all(map(OUR_FILE.fullmatch, manifest.names())):
                    return manifest
                raise ValueError("it does not name the files of shards")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged ({error!r}); restore it from a copy") from error
        raise ValueError(f"{path} is of version {version}, from a later warpnear; upgrade it")

    def names(self) -> set[str]:
        return {self.model, *(name for files in self.shards for name, _ in files)}

    def publish(self, folder: Path) -> None:
        """Replaces the folder's manifest in one step."""
        draft = (folder / self.model).with_suffix(".json")
        with draft.open("w") as file:
            json.dump({"version": VERSION, **asdict(self)}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(folder / NAME)
