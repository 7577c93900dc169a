"""A side with conversions of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..arrays.cases import Case, arguments_of, as_case
from ..arrays.nested import SCALARS, leaves, unwrap_single
from ..arrays.to_numpy import refuse_lazy, to_host
from ..errors import add_note
from ..wording import brief
from .runners import Binder, Call, unchanged

__tracebackhide__ = True

Conversion = Callable[..., Any] | None


def _converted(name: str, conversion: Callable[..., Any], case: Case) -> Any:
    try:
        return conversion(*case.args, **case.kwargs)
    except Exception as error:
        add_note(error, f"perfguard: adapt()'s {name}= raised this")
        raise


class Adapted:
    """``gives_host_values`` is for a side that returns numpy values when it is called, whatever it computes with."""

    def __init__(self, side: Any, before: Conversion, after: Conversion, gives_host_values: bool) -> None:
        self.side, self.before, self.after, self._gives_host_values = side, before, after, gives_host_values

    @property
    def layers(self) -> list["Adapted"]:
        """An adapted side may be adapted again. The outermost comes first."""
        return [self, *(self.side.layers if isinstance(self.side, Adapted) else [])]

    @property
    def conversions(self) -> list[str]:
        return [name for name in ("before", "after") if any(getattr(layer, name) for layer in self.layers)]

    def around(self, side: Any) -> "Adapted":
        """The same conversions for another side."""
        inner = self.side.around(side) if isinstance(self.side, Adapted) else side
        return Adapted(inner, self.before, self.after, self._gives_host_values)

    def case_for(self, case: Case) -> Case:
        for before in filter(None, (layer.before for layer in self.layers)):
            case = as_case(_converted("before", before, case))
        return case

    def _after(self, output: Any) -> Any:
        for leaf in leaves(output):  # Its work would otherwise be done outside the clock.
            refuse_lazy(leaf)
        for after in filter(None, (layer.after for layer in reversed(self.layers))):
            output = _converted("after", after, Case((unwrap_single(output),), {}))
        return output

    def output_from(self, finished: Any) -> Any:
        return self._after(to_host(finished) if self.layers[-1]._gives_host_values else finished)

    def binder(self, bind: Binder, is_differentiated: bool) -> Binder:
        """For gradients, ``after`` has to be part of what is differentiated."""
        has_before, has_after = (name in self.conversions for name in ("before", "after"))

        def finishing(call: Call) -> Call:
            def whole(*args: Any, **kwargs: Any) -> Any:
                return self._after(call.select(call.fn(*args, **kwargs)))

            if is_differentiated:
                return replace(call, fn=whole, finish=unchanged, select=unchanged)
            select = call.select if self.layers[-1]._gives_host_values else self._after
            return replace(call, finish=lambda raw: self.output_from(call.finish(raw)), select=select)

        def adapted(args: tuple[Any, ...], kwargs: Any) -> Call:
            given = Case(args, kwargs)
            call = bind(*(own := self.case_for(given)))
            if has_before:
                places = {id(value): at for at, value in arguments_of(given).items() if type(value) not in SCALARS}
                origins = {at: places[id(value)] for at, value in arguments_of(own).items() if id(value) in places}
                call = replace(call, origins=origins)
            return finishing(call) if has_after else call

        return adapted

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args, own_kwargs = self.case_for(Case(args, kwargs))
        return self._after(self.layers[-1].side(*args, **own_kwargs))

    def __deepcopy__(self, memo: object) -> "Adapted":
        return self

    def __repr__(self) -> str:
        return f"adapt({brief(self.side)})"
