"""Finding methods by name: those built in, those registered, and those that installed packages declare."""

import inspect
import re
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import TypeVar

from fewbayes import methods
from fewbayes.core.errors import InputError, listing, nearest
from fewbayes.core.feedback import note
from fewbayes.methods.base import Method, name_for

Settings = TypeVar("Settings", bound=type[Method])

_ONE_WORD = {"ALPaCA"}  # acronyms whose capitals do not start words
_BUILT_IN = {each.lower() if each in _ONE_WORD else name_for(each): each for each in methods._MODULES}
_REGISTERED: dict[str, type[Method]] = {}
_HOW_TO_ADD = "Install the package that has it, or call fewbayes.extend.register on its class first."


def register(method: Settings) -> Settings:
    """Make a method known by its `name`, to `fit`, `compare` and `load` in this process. A class decorator.

    A package reaches every process, the shell's too, through the entry-point group `fewbayes.methods`.
    """
    _check_usable(method)
    # Entry points are not loaded here, as this may be running inside the import of one.
    known = _find(method.name) if method.name in {*_BUILT_IN, *_REGISTERED} else None
    # Running a notebook's cell again makes a new class, which replaces the old one.
    if known is not None and _path(known) != _path(method):
        raise InputError(f"The name {method.name!r} is taken by {_path(known)}; give yours another `name`.")
    _REGISTERED[method.name] = method
    return method


def names() -> list[str]:
    declared = []
    for name in sorted(_entry_points().names):
        try:
            _find(name)
            declared.append(name)
        except InputError as error:
            note(str(error))
    return list(dict.fromkeys([*_BUILT_IN, *_REGISTERED, *declared]))


def method_class(name: str) -> type[Method]:
    if (method := _find(name)) is None:
        raise InputError(f"There is no method {name!r}. {nearest(name, ['auto', *names()])}")
    return method


def resolve(method: str | Method) -> Method:
    """A name as that method's default settings; settings as they are."""
    if isinstance(method, Method):
        return method
    if isinstance(method, type) and issubclass(method, Method):
        raise InputError(f"Pass settings, not their class: method={method.__name__}().")
    return method_class(str(method).strip().lower().replace("_", "-"))()


def stored_name(method: Method) -> str:
    """The name for a model file, which must not lead to another class."""
    known, own = _find(method.name), _path(type(method))
    if known is None:
        note(f"{own} is not registered; call fewbayes.extend.register on it before you load this file.")
    elif _path(known) != own:
        raise InputError(
            f"Saved as {method.name!r}, {own} would open as {_path(known)}; give it another `name`."
        )
    return method.name


def stored_class(name: str) -> type[Method]:
    """The class for a model file. The file only picks among known methods, and never names code."""
    if (method := _find(name)) is None:
        raise InputError(f"There is no method {name!r} here. {_HOW_TO_ADD}")
    return method


def _find(name: str) -> type[Method] | None:
    if name in _BUILT_IN:
        return getattr(methods, _BUILT_IN[name])
    if name in _REGISTERED:
        return _REGISTERED[name]
    return _declared(name) if name in _entry_points().names else None


@cache
def _entry_points() -> EntryPoints:
    return entry_points(group="fewbayes.methods")


def _declared(name: str) -> type[Method]:
    entries = _entry_points().select(name=name)
    if len(targets := sorted({entry.value for entry in entries})) > 1:
        raise InputError(f"Several packages declare a method {name!r} ({listing(targets)}); uninstall one.")
    entry = entries[name]
    try:
        method = entry.load()
        _check_usable(method)
    except Exception as error:  # another package's code can fail in any way
        raise InputError(f"The method {name!r} at {entry.value} cannot be used: {error}") from error
    if method.name != name:
        raise InputError(
            f"The entry point {name!r} leads to a method named {method.name!r}; make them agree."
        )
    return method


def _check_usable(method: type[Method]) -> None:
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"A method is a subclass of fewbayes.extend.Method, and {method!r} is not.")
    if method.name == "auto" or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", method.name):
        raise InputError(f"{method.name!r} cannot name a method; use lower-case words joined by hyphens.")
    if inspect.isabstract(method) or not hasattr(method, "_traits"):
        raise InputError(f"{method.__name__} needs `_traits = Traits(...)` and a `_build(self, problem)`.")
    if inspect.get_annotations(method) and "__dataclass_fields__" not in vars(method):
        raise InputError(
            f"{method.__name__} has settings, so it needs @dataclass(frozen=True, kw_only=True)."
        )


def _path(method: type[Method]) -> str:
    return f"{method.__module__}.{method.__qualname__}"
