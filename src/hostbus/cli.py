"""The `hostbus` command. Every subcommand is an entry point in `hostbus.commands`, imported only when it is run."""

import gc
import sys
from collections.abc import Sequence
from typing import Any
lazy import ast
lazy from importlib.util import find_spec
lazy from pathlib import Path

import click

from .entry_points import installed
from .errors import describe

GROUP = "hostbus.commands"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(installed(GROUP))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        entries = installed(GROUP).get(cmd_name, [])
        if len(entries) > 1:  # Ours win a clash, so that installing a package cannot replace `call`.
            entries.sort(key=lambda each: not each.dist or each.dist.name != "hostbus")
        try:
            return entries[0].load() if entries else None
        except (Exception, SystemExit) as error:
            click.echo(f"The command {cmd_name} ({entries[0].value}) cannot be imported: {describe(error)}", err=True)
            ctx.exit(2)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand:  # click suggests only commands that it holds itself.
            raise click.NoSuchCommand(args[0], possibilities=self.list_commands(ctx), ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(name, _summary(entries[0].module, entries[0].attr)) for name, entries in installed(GROUP).items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


def _summary(module: str, function: str | None) -> str:
    """The first line of a command's docstring, read from its source so that nothing is imported."""
    package, *inner = module.split(".")
    try:
        spec = find_spec(package)
        path = Path((spec and spec.origin) or "")
        if inner:
            base = path.parent.joinpath(*inner)
            path = base / "__init__.py" if base.is_dir() else base.with_suffix(".py")
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == function:
                return (ast.get_docstring(node) or "").partition("\n")[0]
    except OSError, SyntaxError, ValueError:
        pass
    return ""


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hostbus")
def hostbus() -> None:
    """Run slow tools for AI agents: no polling, one start, and one result even after a crash."""


def main(arguments: Sequence[str] | None = None) -> None:
    gc.disable()  # Collecting while modules load is a quarter of a cold call. Commands switch it on again.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    hostbus(arguments, prog_name="hostbus")
