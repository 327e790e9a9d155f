"""`hlo fmt`."""

from __future__ import annotations

import click

from hlo.cli.inputs import input_options, read_module
from hlo.cli.streams import output_option, write_hlo
from hlo.ir.printing.styles import STYLES, Style


@click.command("fmt")
@click.argument("file")
@click.option(
    "--style",
    type=click.Choice(STYLES),
    default="source",
    show_default=True,
    help="source loses nothing, xla is what XLA prints, short is for people, and canonical is "
    "for comparing.",
)
@click.option("--no-metadata", is_flag=True, help="Leave out metadata and stack frames.")
@output_option
@input_options
def command(file: str, style: Style, no_metadata: bool, output: str | None) -> None:
    """Read a module and print it back.

    FILE may be compressed, and - is standard input.
    """
    write_hlo(read_module(file).to_text(style, metadata=not no_metadata), output)
