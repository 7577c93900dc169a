"""What ties a recording to its inputs: their values on the host, whichever library holds them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ...arrays.cases import Case, arguments_of, name_of
from ...arrays.changes import Place, watched_parts
from ...arrays.copies import in_layout_of
from ...arrays.editing import floats_in
from ...arrays.fingerprints import checksum, fingerprint
from ...arrays.libraries import Array, imported_libraries
from ...arrays.nested import SCALARS
from ...arrays.parts import map_floats_and_weights, parts_of
from ...arrays.to_numpy import dtype_name, has_floats, is_array, leaf_to_host
from ...equivalence.leaves import compare_values
from ...equivalence.tolerance import GivenTolerances
from ...results import OutputDiff
from ..file_names import file_digest
from ..hiding import EnvironmentCopy

Inputs = Mapping[Place, Any]


def _as_data(value: Any) -> Any:
    """What is no data goes by a text that is the same on every machine."""
    if is_array(value) or hasattr(type(value), "__array_interface__"):
        return leaf_to_host(value) if is_array(value) else np.asarray(value)
    if type(value) in SCALARS or isinstance(value, np.generic) or type(value) in (list, tuple, bytearray):
        return value
    if isinstance(value, PurePath):
        return f"a file with the SHA-256 {file_digest(Path(value))}" if Path(value).is_file() else "a path"
    text = repr(sorted(map(repr, value))) if isinstance(value, set | frozenset) else repr(value)
    return getattr(value, "__name__", type(value).__name__) if re.search(r" (at 0x|from ')", text) else text


def inputs_of(case: Case) -> Inputs:
    parts = watched_parts(case, arguments_of(case), with_all=True)
    owners = {id(owner): owner for part in parts.values() for owner in part.owners}
    environments = {key for key, owner in owners.items() if EnvironmentCopy.of(owner)}
    found = {
        place: _as_data(part.value) for place, part in parts.items() if environments.isdisjoint(map(id, part.owners))
    }
    for argument, value in arguments_of(case).items():
        for part in () if is_array(value) else parts_of(value):
            settings = (each for library in imported_libraries() for each in library.settings_of(part.value).items())
            found.update(((argument, f"{part.path}.{name}"), each) for name, each in settings)
    return found


def _difference(output: OutputDiff, name: str) -> str:
    if output.problem:
        return f"{name}: {output.problem}".replace("reference", "recording").replace("candidate", "test")
    part = output.path.removeprefix("output")
    place = f"{name}{'.' * part[:1].isidentifier()}{part}{output.at}"
    return f"{place} is {output.candidate}, and was recorded as {output.reference}"


def misfit(stored: Inputs, today: Inputs, names: Sequence[str]) -> str | None:
    """Say which input lies outside the default tolerance of the stored one."""
    for argument, path in {**stored, **today}:
        place, name = (argument, path), name_of("" if argument is None else argument, names) + path
        if place not in stored or place not in today:
            return f"only the {'recording' if place in stored else 'test'} has the input {name}"
        was, now = stored[place], today[place]
        if fingerprint(was) == fingerprint(now):
            continue
        if (has_floats(was) or has_floats(now)) and dtype_name(was) != dtype_name(now):
            kinds = [dtype_name(each) or type(each).__name__ for each in (now, was)]
            return f"{name} is of {kinds[0]}, and was recorded in {kinds[1]}"
        for leaf in compare_values(was, now, GivenTolerances()):
            if not leaf.output.ok:
                return _difference(leaf.output, name)
    return None


def _key(array: Array) -> object:
    return array.shape, array.dtype, checksum(np.asarray(array))


def with_stored_values(case: Case, stored: Inputs, today: Inputs) -> Case:
    """The inputs fit. Give the case itself if its arrays have the stored bits."""
    replacements = {
        _key(now): was
        for place in stored
        if fingerprint(stored[place]) != fingerprint(today[place])
        for was, now in zip(floats_in(stored[place]), floats_in(today[place]), strict=False)
        if _key(was) != _key(now) and (was.shape, was.dtype) == (now.shape, now.dtype)
    }

    def replaced(array: Array) -> Array:
        return in_layout_of(array, replacements[_key(array)]) if _key(array) in replacements else array

    return map_floats_and_weights(replaced, case) if replacements else case
