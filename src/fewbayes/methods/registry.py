"""Finding methods by name."""

from fewbayes import methods
from fewbayes.errors import InputError, nearest
from fewbayes.methods.base import Method


def registered() -> dict[str, type[Method]]:
    classes = (getattr(methods, name) for name in methods.__all__)
    return {method.name: method for method in classes}


def resolve(method: str | Method) -> Method:
    """A name as that method's default settings; settings as they are."""
    if isinstance(method, Method):
        return method
    known = registered()
    if isinstance(method, type) and issubclass(method, Method):
        raise InputError(f"Pass settings, not their class: method={method.__name__}().")
    name = str(method).strip().lower().replace("_", "-")
    if name not in known:
        raise InputError(f"There is no method {method!r}. {nearest(name, ['auto', *sorted(known)])}")
    return known[name]()
