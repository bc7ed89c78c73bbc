"""The `--out` folder. Results appear whole or not at all, and nothing in it is lost."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import math
import os
import re
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dapsim.display import readable
from dapsim.errors import InputError
from dapsim.ledger import Ledger

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dapsim.algorithms.result import Result

    Drawing = Figure | Callable[[], Figure]

FORMAT = 1
RESULT = "result.json"
DEFAULT_PARENT = Path("results")
INTERRUPTED = "interrupted"  # the subfolder for an unfinished run that meets an earlier result
RUN_DRAFTS, FILE_DRAFTS = ".drafts-dapsim-run", ".drafts-dapsim-file"

_PATIENCE = 0.1  # seconds: a run that only clears litter holds a lock for less than this
_HEADER_BYTES = 1 << 16
_DATA_FILE = re.compile(rb"(?im)^([ \t!]*name[ _]*of[ _]*data[ _]*file[ \t]*: ?=[ \t]*)([^;\r\n]*)")


def release() -> str:
    from importlib.metadata import version

    return version("dapsim")


class Output:
    """One run's folder, as a context manager. Enter it before any long work, to be refused early.

    Files are drafts until `finish` moves them into place, with result.json last. Only one run
    writes in a folder at a time. With no `folder`, the results go into a new one named after `name`
    or the command.
    """

    def __init__(
        self,
        folder: str | Path | None,
        command: str,
        overwrite: bool = False,
        name: str | None = None,
    ) -> None:
        self.command = command
        self.folder = Path(folder) if folder else DEFAULT_PARENT / (name or command)
        self.not_written: dict[str, str] = {}  # the optional files that failed, and why
        self._chosen, self._overwrite = bool(folder), overwrite

    def __enter__(self) -> Self:
        try:
            if not self._chosen:
                _clear_litter(DEFAULT_PARENT.glob(f"*/{RUN_DRAFTS}"))
                next(folder for folder in _numbered(self.folder) if self._claim_if_new(folder))
            elif not self._claim(self.folder):
                raise InputError(
                    f"another dapsim command is writing in {self.folder}: "
                    "wait for it to finish, or choose another --out"
                )
        except OSError as error:
            raise InputError(
                f"cannot write in the folder {self.folder} ({error.strerror}): choose another --out"
            ) from None
        if (self.folder / RESULT).exists() and not self._overwrite:
            self._held.close()
            raise InputError(
                f"{self.folder} holds an earlier result: choose another --out, or add --overwrite"
            )
        _clear_litter([self.folder / FILE_DRAFTS, *self.folder.glob(f"*/{FILE_DRAFTS}")])
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def _claim(self, folder: Path) -> bool:
        """Make and lock the folder, unless another run has it."""
        from filelock import Timeout

        with contextlib.ExitStack() as stack:
            made = [path for path in (folder, *folder.parents) if not path.exists()]
            stack.callback(_remove_if_empty, made)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                self._drafts = stack.enter_context(_drafts(folder / RUN_DRAFTS, wait=False))
            except Timeout:
                return False
            self.folder, self._held = folder, stack.pop_all()
        return True

    def _claim_if_new(self, folder: Path) -> bool:
        if os.path.lexists(folder) and not (folder.is_dir() and _is_blank(folder)):
            return False
        if not self._claim(folder):
            return False
        if _is_blank(folder):  # another run may have finished there just before the lock
            return True
        self._held.close()
        return False

    def path(self, name: str) -> Path:
        """Where to write the file that will be `name`."""
        return self._drafts / name

    def array(self, name: str, values: ArrayLike) -> None:
        np.save(self.path(name), values, allow_pickle=False)

    def text(self, name: str, text: str) -> None:
        self.path(name).write_text(readable(text), encoding="utf-8", newline="")

    def json(self, name: str, value: Any) -> None:
        self.text(name, to_json(value))

    def figure(self, name: str, figure: Drawing) -> None:
        """Write a figure, or the one that a function draws. It is `optional`."""
        with self.optional(name):
            from dapsim.scenarios.figures import pictures

            pictures.save(figure() if callable(figure) else figure, self.path(name))

    def figures(self, drawings: Mapping[str, Drawing]) -> dict[str, list[bytes]]:
        """Write each as NAME.png, and return it for a report: in that form, and in a narrow one."""
        pngs = {}
        for name, drawing in drawings.items():
            with self.optional(f"{name}.png"):
                from dapsim.scenarios.figures import pictures

                figure = drawing() if callable(drawing) else drawing
                self.path(f"{name}.png").write_bytes(wide := pictures.png(figure))
                pngs[name] = [wide]
                with self.optional(f"the narrow form of {name}.png"):
                    pngs[name].append(pictures.narrow_png(figure))
        return pngs

    @contextlib.contextmanager
    def optional(self, name: str) -> Iterator[None]:
        """If the block fails, drop its files and say so, but keep the rest of the result."""
        before = set(self._drafts.iterdir())
        try:
            yield
        except Exception as error:  # no fault in a picture is worth the run that it shows
            for path in set(self._drafts.iterdir()) - before:
                path.unlink()
            cause = str(error) if isinstance(error, InputError) else repr(error)
            self.not_written[name] = cause
            _say(f"could not write {name}, but the other results are kept: {cause}")

    def finish(self, settings: Mapping[str, Any], **keys: Any) -> dict[str, Any]:
        """Publish the files, and return what result.json holds. Keys that are None are left out.

        A file that `settings` name is an input, and is never deleted. An interrupted run replaces
        no result: it goes into a subfolder, which becomes `folder`.
        """
        names = sorted(path.name for path in self._drafts.iterdir())
        record = {"format": FORMAT, "dapsim": release(), "command": self.command}
        record |= {"settings": settings, "files": names}
        keys["not_written"] = self.not_written or None
        record |= {key: value for key, value in keys.items() if value is not None}
        with uninterrupted():
            self.json(RESULT, record)
            for path in self._drafts.iterdir():
                _flush(path)
            if keys.get("stop_reason") == "interrupted" and (self.folder / RESULT).exists():
                earlier, self.folder = self.folder, _unused(self.folder / INTERRUPTED)
                self.folder.mkdir()
                _say(f"{earlier} keeps its earlier result: this unfinished one is in {self.folder}")
            elif self._overwrite:
                self._remove_earlier_result(names, _named_files(plain(settings)))
            _set_aside([self.folder / name for name in (*names, RESULT)])
            for name in (*names, RESULT):
                self.path(name).replace(self.folder / name)
        return dict(plain(record))

    def _remove_earlier_result(self, names: list[str], inputs: Iterable[Path]) -> None:
        """Inputs stay, and so do another command's files unless they are in the way."""
        kept = set(map(_identity, inputs))
        with contextlib.suppress(InputError):  # what is not a result is set aside, not removed
            earlier = read_result(self.folder)
            repeated = earlier.get("command") == self.command
            for path in list(self.folder.iterdir()):
                replaced = path.name in earlier.get("files", []) and (
                    repeated or path.name in names
                )
                if replaced and _identity(path) not in kept:
                    path.unlink()
            (self.folder / RESULT).unlink()


def _say(message: str) -> None:
    print(readable(f"dapsim: {message}"), file=sys.stderr)


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))


def _unused(path: Path) -> Path:
    return next(each for each in _numbered(path) if not os.path.lexists(each))


def _is_blank(folder: Path) -> bool:
    return not any(folder.glob("[!.]*"))


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with contextlib.suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _flush(draft: Path) -> None:
    with draft.open("r+b") as file:
        os.fsync(file.fileno())


def _named_files(setting: Any) -> Iterator[Path]:
    """The files that a setting names, as FILE or FILE:ARRAY, with any Interfile header's data."""
    if isinstance(setting, dict | list):
        for item in setting.values() if isinstance(setting, dict) else setting:
            yield from _named_files(item)
    elif isinstance(setting, str):
        for path in map(Path, filter(os.path.isfile, (setting, setting.rpartition(":")[0]))):
            yield path
            if data := _data_file(path):
                yield data


def _identity(path: Path) -> str:
    return str(path.resolve()).lower()  # a header may name its data in another case


def _data_file(header: Path) -> Path | None:
    """The data of an Interfile header: the file that it names, or else one so named beside it."""
    with contextlib.suppress(OSError), header.open("rb") as file:
        if found := _DATA_FILE.search(file.read(_HEADER_BYTES)):
            name = os.fsdecode(found[2]).strip("\"' \t")
            return header.parent / (
                name if (header.parent / name).is_file() else PureWindowsPath(name).name
            )
    return None


def _set_aside(targets: Iterable[Path]) -> None:
    """Rename what is in the way, and make each Interfile header beside it follow its data."""
    moved = {}
    for target in filter(os.path.lexists, targets):
        moved[target] = target.rename(_unused(target.with_name(f"earlier-{target.name}")))
        _say(f"{target} was already there, and is now {moved[target]}")
    for target, kept in moved.items():
        for header in filter(Path.is_file, list(target.parent.glob("*.[hH]*"))):
            if (data := _data_file(header)) and _identity(data) == _identity(target):
                with atomic(header) as draft:
                    line = b"\\g<1>" + os.fsencode(kept.name)
                    draft.write_bytes(_DATA_FILE.sub(line, header.read_bytes()))
                _say(f"{header} now names {kept.name} as its data")


@contextlib.contextmanager
def _drafts(folder: Path, wait: bool) -> Iterator[Path]:
    """An empty folder under a lock, which the system releases if the process is killed."""
    from filelock import FileLock

    lock = Path(f"{folder}.lock")
    with FileLock(lock, timeout=-1 if wait else _PATIENCE):
        try:
            shutil.rmtree(folder, ignore_errors=True)  # what a killed run left
            folder.mkdir()
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):  # Windows removes it on release instead
                lock.unlink()


def _clear_litter(folders: Iterable[Path]) -> None:
    """Remove the drafts that killed runs left. Those of a live run are locked, and stay."""
    for folder in filter(Path.exists, list(folders)):
        with contextlib.suppress(OSError), _drafts(folder, wait=False):  # Timeout is an OSError
            pass


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A draft that replaces `path` if the block succeeds, for a file that cannot wait.

    Writers in one folder take turns, so do not nest two such blocks for the same folder.
    """
    with _drafts(path.parent / FILE_DRAFTS, wait=True) as drafts:
        yield drafts / path.name
        _flush(drafts / path.name)
        (drafts / path.name).replace(path)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C for the moment that it takes to write finished work."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other is ever interrupted
            earlier = signal.signal(signal.SIGINT, signal.SIG_IGN)
            stack.callback(signal.signal, signal.SIGINT, earlier)
        yield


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
        **ledger.event_figures,
    }


def result_keys(result: Result) -> dict[str, Any]:
    """What result.json says of one run of a solver."""
    keys = {
        "iterations": result.iterations,
        "stop_reason": result.stop_reason,
        **cost_keys(result.ledger),
        "cycles_per_iteration": result.cycles_per_iteration,
        "energy": result.energy,
        "distance": result.distance,
        "passes": result.passes,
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
