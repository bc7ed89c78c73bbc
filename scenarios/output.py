"""The `--out` folder. Results appear whole or not at all, and nothing in it is lost."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dapsim.errors import InputError
from dapsim.ledger import Ledger

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dapsim.algorithms.result import Result

FORMAT = 1
RESULT = "result.json"
DEFAULT_PARENT = Path("results")


def release() -> str:
    from importlib.metadata import version

    return version("dapsim")


class Output:
    """One run's folder, as a context manager. Enter it before any long work, to be refused early.

    Files are drafts until `finish` moves them into place, with result.json last. With no `folder`,
    the results go into a new one named after `name` or the command.
    """

    def __init__(
        self,
        folder: str | Path | None,
        command: str,
        overwrite: bool = False,
        name: str | None = None,
    ) -> None:
        self.command = command
        self.folder = Path(folder) if folder else _unused(DEFAULT_PARENT / (name or command))
        self._overwrite = overwrite

    def __enter__(self) -> Self:
        if (self.folder / RESULT).exists() and not self._overwrite:
            raise InputError(
                f"{self.folder} holds an earlier result: choose another --out, or add --overwrite"
            )
        self._made = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._drafts = Path(tempfile.mkdtemp(prefix=".drafts-", dir=self.folder))
        except OSError as error:
            raise InputError(
                f"cannot write in the folder {self.folder} ({error.strerror}): choose another --out"
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)
        with contextlib.suppress(OSError):  # a folder with anything in it stays
            for folder in self._made:
                folder.rmdir()

    def path(self, name: str) -> Path:
        """Where to write the file that will be `name`."""
        return self._drafts / name

    def array(self, name: str, values: ArrayLike) -> None:
        np.save(self.path(name), values, allow_pickle=False)

    def text(self, name: str, text: str) -> None:
        self.path(name).write_text(text, encoding="utf-8", newline="")

    def json(self, name: str, value: Any) -> None:
        self.text(name, to_json(value))

    def figure(self, name: str, figure: Figure) -> None:
        from dapsim.scenarios.figures.pictures import save

        save(figure, self.path(name))

    def finish(self, settings: Mapping[str, Any], **keys: Any) -> dict[str, Any]:
        """Publish the files, and return what result.json holds. Keys that are None are left out."""
        names = sorted(path.name for path in self._drafts.iterdir())
        record = {"format": FORMAT, "dapsim": release(), "command": self.command}
        record |= {"settings": settings, "files": names}
        record |= {key: value for key, value in keys.items() if value is not None}
        self.json(RESULT, record)
        if self._overwrite:
            self._remove_earlier_result(names)
        for name in (*names, RESULT):
            self._publish(name)
        return dict(plain(record))

    def _remove_earlier_result(self, names: list[str]) -> None:
        """Another command's files stay unless they are in the way: they may be this one's input."""
        with contextlib.suppress(InputError):  # what is not a result is set aside, not removed
            earlier = read_result(self.folder)
            repeated = earlier.get("command") == self.command
            (self.folder / RESULT).unlink()
            for path in list(self.folder.iterdir()):
                if path.name in earlier.get("files", []) and (repeated or path.name in names):
                    path.unlink()

    def _publish(self, name: str) -> None:
        target = self.folder / name
        if target.exists():
            kept = target.rename(_unused(target.with_name(f"earlier-{name}")))
            print(f"dapsim: {target} was already there, and is now {kept}", file=sys.stderr)
        _replace(self.path(name), target)


def _unused(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))
    return next(p for p in itertools.chain([path], numbered) if not p.exists())


def _replace(draft: Path, target: Path) -> None:
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    draft.replace(target)


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A draft that replaces `path` if the block succeeds, for a file that cannot wait."""
    with tempfile.TemporaryDirectory(prefix=".drafts-", dir=path.parent) as drafts:
        yield Path(drafts, path.name)
        _replace(Path(drafts, path.name), path)


def plain(value: Any) -> Any:
    """`value` in the types that JSON has. A number that is not finite becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=1, allow_nan=False) + "\n"


def cost_keys(ledger: Ledger | None) -> dict[str, Any]:
    """What result.json says of a run's cost. The reference solver has no ledger, and no cost."""
    if ledger is None:
        return {}
    overridden = ledger.by(lambda account: account.overridden)
    return {
        "cycles": ledger.cycles,
        "machine_seconds": ledger.seconds,
        "memory_bits_per_pe": ledger.memory.bits,
        "fits_in_memory": ledger.fits,
        "overridden_costs": sorted(name for name in overridden if name),
    }


def result_keys(result: Result) -> dict[str, Any]:
    """What result.json says of one run of a solver."""
    keys = {
        "iterations": result.iterations,
        "stop_reason": result.stop_reason,
        **cost_keys(result.ledger),
        "cycles_per_iteration": result.cycles_per_iteration,
        "energy": result.energy,
    }
    if result.check_error is not None:
        keys["check"] = {"relative_error": result.check_error}
    return {name: value for name, value in keys.items() if value is not None}


def read_result(folder: str | Path) -> dict[str, Any]:
    """The result.json in a folder that a command wrote."""
    path = Path(folder) / RESULT
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} ({error}): give a command's --out folder") from None
    if not isinstance(record, dict) or "dapsim" not in record:
        raise InputError(f"dapsim did not write {path}: give a command's --out folder")
    if record.get("format") != FORMAT:
        raise InputError(
            f"{path} has format {record.get('format')!r}, and this release reads format {FORMAT}: "
            "upgrade dapsim"
        )
    return record
