"""The options that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tkc import api
from tkc.support.options import Options, option_violation
from tkc.support.targets import parse_target

if TYPE_CHECKING:
    from tkc.driver import Settings

_Decorator = Callable[[Any], Any]

# Whether a path exists is the library's business: a missing file is no usage error.
PATH = click.Path(path_type=Path, readable=False)
_TARGET_FLAGS = "--target", "--sm"


def parsed(parse: Callable[[Any], object]) -> Callable[..., object]:
    """The callback of an option. What `parse` refuses with `ValueError` is a usage error."""

    def callback(_: click.Context, __: click.Parameter, value: object) -> object:
        try:
            return None if value is None else parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def repeated(*names: str, parse: Callable[[Any], object], **details: Any) -> _Decorator:
    """An option that may be given many times. `parse` gets all its values."""
    return click.option(*names, multiple=True, callback=parsed(parse), **details)


def comma_list(values: Iterable[str]) -> tuple[str, ...]:
    """`--sm 80,86 --sm 90` is three items."""
    return tuple(item.strip() for value in values for item in value.split(","))


def assignments(values: Iterable[str]) -> dict[str, str]:
    """Each `NAME=VALUE`, with the value still text. The last for a name wins."""
    pairs = {}
    for text in values:
        name, _equals, value = text.partition("=")
        if not (name.strip() and value):
            raise ValueError(f"`{text}` is not NAME=VALUE")
        pairs[name.strip()] = value
    return pairs


def _targets(values: Iterable[str]) -> tuple[str, ...]:
    for name in (names := comma_list(values)):
        if name != "native":
            parse_target(name)
    return names


def _one_target(values: Iterable[str]) -> str | None:
    if len(names := _targets(values)) > 1:
        raise ValueError("this command takes one target")
    return names[0] if names else None


def _kernel_and_values(words: tuple[str, ...]) -> tuple[str | None, dict[str, str]]:
    if words and "=" not in words[0]:
        return words[0], assignments(words[1:])
    return None, assignments(words)


def _grid(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise ValueError(f"`{text}` is not X[,Y[,Z]]") from None


def _schedule(_: click.Context, option: click.Parameter, value: int | None) -> int | None:
    if value is not None and (expected := option_violation(str(option.name), value)):
        raise click.BadParameter(f"{value} is not {expected}")
    return value


def _together(*options: _Decorator) -> _Decorator:
    return lambda command: functools.reduce(lambda x, option: option(x), options[::-1], command)


def targets_option(help: str, default: Iterable[str] = ()) -> _Decorator:
    return repeated(
        *_TARGET_FLAGS, "targets", parse=_targets, metavar="LIST", default=default, help=help
    )


def target_option(help: str) -> _Decorator:
    """For a command that takes at most one."""
    return repeated(*_TARGET_FLAGS, "target", parse=_one_target, metavar="TARGET", help=help)


def schedule_options(warps: Iterable[str] = (), stages: Iterable[str] = ()) -> _Decorator:
    """The arguments are the options' other names."""
    number = functools.partial(click.option, type=int, metavar="N", callback=_schedule)
    return _together(
        number("--num-warps", *warps, help="Warps in each program."),
        number("--num-stages", *stages, help="Depth of pipelines."),
    )


source_options = _together(
    schedule_options(),
    repeated(
        "-D",
        "defines",
        parse=assignments,
        metavar="[KERNEL.]NAME=VALUE",
        help="Set a tunable, or narrow a generic (T=f16,bf16) or an optional (bias=None).",
    ),
    click.option(
        "-I", "include", multiple=True, type=PATH, metavar="DIR", help="Find imports here too."
    ),
)
ptxas_option = click.option(
    "--ptxas",
    type=PATH,
    metavar="PATH",
    callback=parsed(Path.absolute),  # a worker has a working folder of its own
    help="Assemble with this ptxas. Default: the one that tkc installs.",
)
launch_options = _together(
    click.argument(
        "launch", nargs=-1, callback=parsed(_kernel_and_values), metavar="[KERNEL] [NAME=VALUE]..."
    ),
    click.option(
        "--grid", metavar="X[,Y[,Z]]", callback=parsed(_grid), help="For a kernel with no grid."
    ),
    click.option(
        "--seed", type=click.IntRange(0), default=0, metavar="N", help="For generated data."
    ),
)
worker_options = _together(
    click.option(
        "-j",
        "jobs",
        type=click.IntRange(1),
        metavar="N",
        help="Processes. Default: the cores.",
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Compile on the Dask cluster at this address."
    ),
)


def settings_of(
    targets: tuple[str, ...], num_warps: int | None, num_stages: int | None, **others: Any
) -> Settings:
    from tkc.driver import Settings

    options = Options(num_warps=num_warps, num_stages=num_stages)
    names = api.target_names(targets) if targets else ()
    return Settings(targets=names, options=options, **others)
