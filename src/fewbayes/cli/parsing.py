"""Additions to Typer: groups of flags, and an error for a flag that is repeated but takes one value."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from typer.core import TyperCommand, TyperGroup

from fewbayes.core.errors import InputError


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer sees it: each field of an argument that is a dataclass becomes a flag.

    Where the command has an argument of a field's name, that takes the flag, and the field keeps its default.
    """
    parameters = inspect.signature(command).parameters
    groups = {
        name: each.annotation
        for name, each in parameters.items()
        if isinstance(each.annotation, type) and is_dataclass(each.annotation)
    }
    flags = {
        name: [flag for flag in inspect.signature(group).parameters.values() if flag.name not in parameters]
        for name, group in groups.items()
    }

    @functools.wraps(command)
    def run(**given: Any) -> None:
        built = {
            name: group(**{flag.name: given.pop(flag.name) for flag in flags[name]})
            for name, group in groups.items()
        }
        command(**given, **built)

    spread = [each for name, each in parameters.items() if name not in groups]
    spread += [flag for group in flags.values() for flag in group]
    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in spread])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in spread}
    return run


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated flag, of which the parser would silently keep only the last value."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            if count > 1 and not flag.multiple:
                advice = " Only `fewbayes predict` takes several." if flag.name == "target" else ""
                raise InputError(f"{flag.opts[0]} is given {count} times; give it once.{advice}")
        return super().parse_args(ctx, args)

    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))


class CommandGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))


def _with_bare_switches(parameters: list[Any]) -> list[Any]:
    """Typer's help would show a switch as if it took a value: --version <bool>."""
    for each in parameters:
        if getattr(each, "is_flag", False):
            each.metavar = ""
    return parameters
