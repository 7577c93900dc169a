"""Put a case's callables, models and data into a staged bundle, and name what would not go."""

import contextlib
import errno
import os
import platform
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..arrays.cases import Case, Several, by_name
from ..arrays.parts import held_arrays
from ..backends.base import Loaded, parts_of
from ..backends.models import is_session
from ..backends.onnx_model import OnnxModel
from ..backends.runners import RuntimeOptions
from ..checks.check import Assertion
from ..errors import NotCapturedError
from ..log import logger
from ..options import HOOKS
from ..report.records import Omission
from ..wording import error_line
from .encoding import Encoder
from .file_names import MODELS, MODULES, PICKLE, RECORDING
from .ignored import is_version_file, why_private
from .manifest import CallableEntry, CodeEntry, StoredAssertion
from .onnx_files import write_model
from .pickling import Capture
from .project import changed_globals, in_source_folder, needed_files
from .recordings.playback import Playback
from .staging import Staging

_MOST_NAMED = 5  # The list of omissions names this many paths or globals, so that it stays readable.
# With these, nothing more can be written, and no bundle is better than half of one.
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG, errno.EIO)


class _Kept(NamedTuple):
    what: str  # The user knows the value by this name.
    value: object


def _as_the_user_knows_it(parameter: str) -> str:
    if parameter in (*HOOKS, "loop"):
        return f"{parameter}="
    return parameter if parameter in ("fn", "make_args") else f"the {parameter}"


class Contents:
    """``in_checkout`` is for a process that runs from a copy of the project. It says where a file came from."""

    def __init__(self, staging: Staging, in_checkout: Callable[[Path], Path] = Path) -> None:
        self._staging, self._in_checkout = staging, in_checkout
        self._objects: dict[str, _Kept] = {}  # Each has a key in the pickle.
        self._models: dict[int, CallableEntry] = {}
        self.libraries: set[str] = set()
        self.not_captured: list[Omission] = []
        self.inputs_need_code = False
        self.marks: dict[str, str] = {}  # The variables of the secrets that a replay has to look up.

    @contextlib.contextmanager
    def trying(self, what: str, needed: bool) -> Iterator[None]:
        """Note a failure, and take back its files. ``needed``: a replay cannot do without."""
        try:
            with self._staging.all_or_nothing():
                yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
                raise
            logger.debug("not captured: %s", what, exc_info=True)
            self._models = {key: each for key, each in self._models.items() if each["onnx"] in self._staging.files}
            why = str(error) if isinstance(error, NotCapturedError) else error_line(error)
            self.not_captured.append({"what": what, "why": why, "needed": needed})

    def _keep(self, what: str, value: Any) -> str:
        key = str(len(self._objects))
        self._objects[key] = _Kept(what, value)
        return key

    def add_values(self, folder: str, values: Mapping[str, object], is_input: bool) -> None:
        def keep(value: Any) -> str:
            return self._keep(f"the {type(value).__name__} among the inputs", value)

        encoder = (
            Encoder(self._staging, folder, keep, held_arrays(values)) if is_input else Encoder(self._staging, folder)
        )
        self._staging.write_json(f"{folder}/tree.json", encoder.encode(values))
        self.libraries |= encoder.libraries
        self.inputs_need_code |= encoder.has_objects
        self._name_paths(encoder.paths if is_input else ())

    def _name_paths(self, paths: Iterable[Path]) -> None:
        for path in sorted(filter(os.path.exists, paths))[:_MOST_NAMED]:
            self.not_captured.append(
                {"what": f"what lies at {path}", "why": "only the path is stored", "needed": False}
            )

    def _describe_model(self, value: Any) -> CallableEntry:
        """An ONNX model or a session as JSON."""
        if id(value) not in self._models:
            model, entry = value, CallableEntry()
            if is_session(value):
                from ..backends.onnxruntime.sessions import describe_session

                model, session = describe_session(value)
                entry["session"] = self._staging.secrets.hide_in(session)
                self.libraries.add("onnxruntime")
            entry["onnx"] = f"{MODELS}/model-{len(self._models)}.onnx"
            if write_model(self._staging, entry["onnx"], model):
                self.libraries.add("onnx")
            self._models[id(value)] = entry
        return self._models[id(value)]

    def add_callable(self, name: str, value: Any) -> CallableEntry | None:
        """Return the callable's entry for the manifest. ONNX models need no code."""
        what = _as_the_user_knows_it(name)
        with self.trying(what, needed=True):
            if is_session(value):
                return self._describe_model(value)
            if isinstance(value, Loaded):
                backend, runner, outputs = parts_of(value)
                # A runtime's options can name files and libraries, so they count as code.
                if isinstance(runner.model, OnnxModel) and runner.runtime_options == RuntimeOptions():
                    self.libraries.update(runner.requires)
                    return {**self._describe_model(runner.model), "backend": backend.name, "outputs": outputs}
            return {"key": self._keep(what, value)}
        return None

    def _add_recording(self, recording: Playback, inputs: Case) -> CallableEntry | None:
        with self.trying("the recorded answers", needed=True), tempfile.TemporaryDirectory() as folder:
            with Path(folder, RECORDING).open("w+b") as file:
                recording.write_excerpt(inputs.kwargs["names"] if isinstance(inputs, Several) else [0], file)
            return {"recording": self._staging.copy(RECORDING, Path(folder, RECORDING))}
        return None

    def add_assertion(self, assertion: Assertion, inputs: Case) -> StoredAssertion:
        with self.trying("the inputs", needed=True):
            self.add_values("inputs", by_name(inputs), is_input=True)
        hooks = {name: hook for name in HOOKS if not isinstance(hook := getattr(assertion.options, name), bool | None)}
        given, callables = {**assertion.callables, **hooks}, {}
        if isinstance(recording := given.get("reference"), Playback):  # It holds the truth too.
            given = {name: value for name, value in given.items() if name not in ("reference", "truth")}
            callables["reference"] = self._add_recording(recording, inputs)
        callables |= {name: self.add_callable(name, value) for name, value in given.items()}
        code = self.add_code()
        self.marks = self._staging.secrets.marks_used()
        return {"callables": callables, "code": code, "inputs_need_code": self.inputs_need_code}

    def _capture(self) -> Capture:
        return Capture(self._describe_model, self._staging, lambda path: bool(self._private({path.name: path})))

    def _private(self, files: Mapping[str, Path]) -> dict[str, str]:
        """The reason for each of these files that stays out of the bundle."""
        sources = {name: in_source_folder(name, path) for name, path in files.items() if not is_version_file(name)}
        kept_at = {name: self._in_checkout(path) for name, path in sources.items() if path}
        reasons = why_private(kept_at.values())
        return {name: reasons[path] for name, path in kept_at.items() if path in reasons}

    def _add_project_file(self, name: str, path: Path) -> None:
        if path.suffix != ".py":
            with self.trying(name, needed=False):  # The source names it, but may never open it.
                self._staging.copy(f"{MODULES}/{name}", path)
            return
        self._staging.write_bytes(f"{MODULES}/{name}", self._staging.secrets.hide(path.read_bytes()))

    def _add_pickle(self, objects: Mapping[str, object]) -> CodeEntry:
        capture = self._capture()
        self._staging.write_bytes(PICKLE, capture.dumps(objects))
        for name, source in capture.sources.values():
            self._staging.write_bytes(name, self._staging.secrets.hide(source))
        files, libraries = needed_files(capture.modules)
        private = self._private(files)
        files = {name: path for name, path in files.items() if name not in private}
        for name, path in files.items():
            self._add_project_file(name, path)
        for name, why in sorted(private.items()):
            self.not_captured.append({"what": name, "why": why, "needed": False})
        for path in sorted(path for path, is_private in capture.is_private.items() if is_private):
            why = "git does not let it be copied, so the functions that the check uses are stored compiled"
            self.not_captured.append({"what": path.name, "why": why, "needed": False})
        self.libraries |= libraries
        self._name_paths(capture.paths - set(files.values()))
        for name in list(changed_globals(files))[:_MOST_NAMED]:
            why = "it was changed at run time, and a replay imports its module afresh"
            self.not_captured.append({"what": name, "why": why, "needed": False})
        is_bound = capture.has_bytecode or any(path.suffix in (".so", ".pyd") for path in files.values())
        return {"python": ".".join(platform.python_version_tuple()[:2]) if is_bound else None}

    def add_code(self) -> CodeEntry | None:
        """All objects go into one pickle, so that what they share stays shared."""
        if not self._objects:
            return None
        objects, known = {key: value for key, (_, value) in self._objects.items()}, len(self.not_captured)
        with self.trying("the code", needed=True):
            return self._add_pickle(objects)
        together = self.not_captured.pop()
        for key, (what, value) in self._objects.items():  # Find out which object cannot be pickled.
            del objects[key]
            with self.trying(what, needed=True):
                self._capture().dumps(value)
                objects[key] = value
        if len(self.not_captured) == known:
            self.not_captured.append(together)
            return None
        with self.trying("the code", needed=True):
            return self._add_pickle(objects)
        return None
