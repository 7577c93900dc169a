"""Check the types of all that is read from a manifest. Other keys are left alone, since releases add some."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..wording import brief


class Each(NamedTuple):
    """A list or a dict, all of whose values have one form."""

    container: type
    form: Any


class OrNone(NamedTuple):
    form: Any


class IfPresent(NamedTuple):
    form: Any


_CALLABLE = {
    "key": IfPresent(str),
    "onnx": IfPresent(str),
    "backend": IfPresent(str),
    "outputs": IfPresent(OrNone(list)),
    "session": IfPresent({"options": dict, "providers": Each(list, list)}),
}
_CASE = {
    "callables": Each(dict, OrNone(_CALLABLE)),
    "code": OrNone({"python": OrNone(str)}),
    "inputs_need_code": bool,
}
_MANIFEST = {
    "files": Each(dict, {"size": int, "sha256": str}),
    "test": str,
    "position": int,
    "check": str,
    "parameters": dict,
    "options": dict,
    **_CASE,
    "old": IfPresent(OrNone(_CASE)),
    "libraries": Each(list, str),
    "not_captured": Each(list, {"what": str, "why": str, "needed": bool}),
    "secrets": IfPresent(Each(dict, str)),
    "result": {"kind": str, "message": str, "error": OrNone(str), "backends": Each(list, str)},
    "environment": {"settings": Each(dict, dict)},
}


def _check(value: Any, form: Any, where: str) -> None:
    if isinstance(form, OrNone | IfPresent):
        if value is not None or isinstance(form, IfPresent):
            _check(value, form.form, where)
    elif isinstance(form, Each):
        _check(value, form.container, where)
        for key, each in value.items() if form.container is dict else enumerate(value):
            _check(each, form.form, f"{where}[{key!r}]")
    elif isinstance(form, dict):
        _check(value, dict, where)
        for key, inner in form.items():
            if key in value:
                _check(value[key], inner, f"{where}[{key!r}]")
            elif not isinstance(inner, IfPresent):
                raise ValueError(f"{where} lacks {key!r}")
    elif type(value) is not form:
        raise ValueError(f"{where} must be of type {form.__name__}, not {brief(value)}")


def check_form(manifest: Mapping[str, object]) -> None:
    _check(manifest, _MANIFEST, "manifest")
