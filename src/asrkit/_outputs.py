"""The one way to write an output: build it aside, check it, compare it with what is there, then move it in.

What is there is replaced unasked only if asrkit wrote it, from the same inputs, nobody has edited it, and the
new one lacks nothing of it. `Output` does the writing, and a subclass knows the answers: `RecordedOutput`
from a ledger, for any file or folder, or one of the caller's for a folder that has a manifest of its own.

    with output.writing() as aside:          with output.locked(wait=True):  # The same, step by step.
        ...  # Build and check.                  output.check()
                                                 aside = output.aside()
                                                 ...
                                                 output.move_in()
"""

import fcntl
import filecmp
import functools
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from asrkit._console import log
from asrkit._files import sync
from asrkit.errors import AsrkitError, DataError

UNFINISHED = ".asrkit-unfinished"
_LOCK = ".asrkit-lock"
_NOT_CONTENT = ".asrkit-", ".DS_Store", "lost+found"
# A checked folder takes these names in turn, so that the next writer can finish what a killed one began.
_CLEARING, _MOVING = ".clearing", ".moving"


class Output(ABC):
    """A file or a folder that a command writes. In a folder, files that asrkit did not write always stay.

    Args:
        overwrite: The user has asked to replace what is there.
        companions: For a file: those beside it that may belong to it.
        resume: For a folder whose building can be continued: a name for its inputs, such as their digest.
            What was built aside under that name outlasts an error or a kill.

    Attributes:
        manifest: The file that makes a folder whole. It is removed first and moved in last.
        error: What a refusal or a failure to write raises.
    """

    manifest: str | None = None
    error: type[AsrkitError] = DataError

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        is_folder: bool = False,
        overwrite: bool = False,
        companions: Iterable[Path] = (),
        resume: str | None = None,
    ) -> None:
        self.name, self.path = os.fspath(path), Path(os.path.realpath(os.path.expanduser(path)))
        self.is_folder, self.overwrite, self.resume = is_folder, overwrite, resume
        self.companions = list(companions)
        self._folder = self.path if is_folder else self.path.parent

    @abstractmethod
    def objection(self, new: Path | None) -> str | None:
        """What would be lost, as the words that follow the path, such as "holds the shards of X".

        It is asked only if something is there: before the work with None, and after it with what was built.
        """

    @abstractmethod
    def own_files(self) -> Iterable[Path]:
        """The files that the new ones replace, whatever their names."""

    def record(self, new: Path) -> None:  # noqa: B027
        """Called just before `new` moves in."""

    def check(self, new: Path | None = None) -> None:
        """Refuse a place that cannot be written, or where something would be lost. Nothing is changed."""
        with self.naming_failures():
            if self.path.exists() and not (self.path.is_dir() if self.is_folder else self.path.is_file()):
                found = "is a folder" if self.path.is_dir() else "is a file"
                found = found if self.path.is_dir() or self.path.is_file() else "is a device or a pipe"
                raise self.error(f"{self.name} {found}. Name a {'folder' if self.is_folder else 'file'}.")
            nearest = next(each for each in self._workplace().parents if os.path.lexists(each))
            tempfile.TemporaryFile(dir=nearest).close()
            if self.overwrite or (new and self._is_same(new)):
                return
            if (self._workplace() / _CLEARING).exists() or (self._workplace() / _MOVING).exists():
                return  # It is half moved in. `locked` finishes that, and then it can be judged.
            reason = None if self._is_vacant() else self.objection(new)
            if reason := reason or self._foreign_file_in_the_way(new):
                raise self.error(
                    f"{self.name} {reason}, so it is left alone. "
                    "Choose another path, or give --overwrite to replace it."
                )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield where to build. That moves in if the block ends without an error and nothing is lost."""
        self.check()
        with self.locked(), self.naming_failures():
            self.check()
            yield self.aside()
            self.move_in()

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        """Keep other writers out, and clear away what killed ones have left."""
        work = self._work = self._workplace()
        with ExitStack() as stack:
            with self.naming_failures():
                if not _lock(work, stack, wait=False):
                    if not wait:
                        raise self.error(
                            f"{self.name}: another asrkit is writing there. Wait, or choose another path."
                        )
                    log.info("Waiting for another process that is writing %s", self.name)
                    _lock(work, stack, wait=True)
                stack.callback(_clear, work, self.resume, unlock=True)
                self._finish_moving()
                _clear(work, self.resume)
                _sweep(self.path.parent)
            yield

    def aside(self) -> Path:
        """Where to build, while locked: a folder, or a file's path. Files put beside that go with it."""
        new = self._work / (self.resume or "new")
        with self.naming_failures():
            new.mkdir(exist_ok=True)
        return new if self.is_folder else new / self.path.name

    def move_in(self) -> None:
        """Compare what was built with what is there, and put it in its place. If refused, it is dropped."""
        new = self.aside()
        with self.naming_failures():
            try:
                self.check(new)
            except AsrkitError:
                _clear(self._work, None)
                raise
            self.record(new)
            built, places = self._built(new), self._places(new)
            for entry in {*built.rglob("*"), new}:
                sync(entry)
            is_one_step = (
                not self.path.exists() if self.is_folder else {*places, *self.own_files()} == {self.path}
            )
            if is_one_step:
                new.replace(self.path)
                sync(self.path.parent)
            else:
                built.rename(self._work / _CLEARING)
                self._finish_moving()

    @contextmanager
    def naming_failures(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise self.error(
                f"{self.name}: cannot be written: {error.strerror or error}. "
                "Fix that and run again, or choose another path."
            ) from error

    def _workplace(self) -> Path:
        # Inside a folder that exists, which may be a mount point, or lie where the user cannot write.
        if self.resume or (self.is_folder and self.path.is_dir()):
            return self.path / UNFINISHED
        return self.path.with_name(f".{self.path.name}.partial")

    def _is_vacant(self) -> bool:
        if self.path.is_dir():
            return all(name.startswith(_NOT_CONTENT) for name in os.listdir(self.path))
        files = [self.path] if self.is_folder else [self.path, *self.own_files()]
        return not any(file.exists() and file.stat().st_size for file in files)

    def _built(self, new: Path) -> Path:
        return new if new.parent == self._work else new.parent

    def _places(self, new: Path) -> dict[Path, Path]:
        """From each place to the file that is to take it."""
        built = self._built(new)
        return {self._folder / file.relative_to(built): file for file in files_in(built)}

    def _is_same(self, new: Path) -> bool:
        places = self._places(new)
        if not places.keys() >= {file for file in self.own_files() if file.exists()}:
            return False
        return all(_is_copy(place, file) for place, file in places.items())

    def _foreign_file_in_the_way(self, new: Path | None) -> str | None:
        places = self._places(new) if new else {}
        taken = [
            place for place in (*places, *self.companions) if place != self.path and os.path.lexists(place)
        ]
        for place in sorted(set(taken).difference(self.own_files()) if taken else ()):
            if place not in places or not _is_copy(place, places[place]):
                return f"would replace a {place.relative_to(self._folder)} that asrkit did not write"
        return None

    def _finish_moving(self) -> None:
        clearing, moving = self._work / _CLEARING, self._work / _MOVING
        if clearing.exists():
            for file in sorted(self.own_files(), key=lambda file: file.name != self.manifest):
                file.unlink(missing_ok=True)
            clearing.rename(moving)
        if moving.exists():
            places = self._places(moving)
            for place in sorted(places, key=lambda file: file.name == self.manifest):
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(places[place], place)
            sync(self._folder)
            shutil.rmtree(moving)


def files_in(path: Path) -> list[Path]:
    """The files of a folder, at any depth, or the file itself."""
    return sorted(each for each in path.rglob("*") if not each.is_dir()) if path.is_dir() else [path]


def _is_copy(place: Path, file: Path) -> bool:
    filecmp.clear_cache()  # It goes by size and time.
    return place.is_file() and filecmp.cmp(place, file, shallow=False)


def _lock(work: Path, stack: ExitStack, *, wait: bool) -> bool:
    """Hold `work` until `stack` closes. Its lock file is deleted after use, which `filelock` cannot bear."""
    while True:
        work.mkdir(parents=True, exist_ok=True)
        try:
            file = stack.enter_context((work / _LOCK).open("a"))
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(file.fileno()), (work / _LOCK).stat()):
                return True
        except BlockingIOError:
            return False
        except FileNotFoundError:  # Its last holder has just removed it.
            continue


def _clear(work: Path, keep: str | None, *, unlock: bool = False) -> None:
    for entry in work.iterdir():
        if entry.name not in (keep, _LOCK, _CLEARING, _MOVING):
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
    if unlock:
        (work / _LOCK).unlink()
        for folder in work / (keep or "new"), work:
            with suppress(OSError):  # It holds work to continue, or the next writer has come.
                folder.rmdir()


@functools.cache  # Once, since a folder may take thousands of outputs.
def _sweep(folder: Path) -> None:
    """Remove what killed writers have left of other outputs in `folder`."""
    for lock in folder.glob(f".*.partial/{_LOCK}"):
        with ExitStack() as stack, suppress(PermissionError):  # Another user's.
            if not lock.parent.is_symlink() and _lock(lock.parent, stack, wait=False):
                _clear(lock.parent, None, unlock=True)
