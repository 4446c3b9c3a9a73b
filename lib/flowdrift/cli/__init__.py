"""The command line. A command imports its stage only when it runs, so `--help` is instant."""

import io
import sys
from collections.abc import Sequence

import click

from flowdrift.cli import analysis, capture, drift, labelling, learning, operations, starting
from flowdrift.errors import ExitStatus
from flowdrift.failures import explain_failure


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="flowdrift")
def flowdrift() -> None:
    """Classify encrypted flows by application, notice drift, and repair the model overnight.

    New here? Run `flowdrift demo`.
    """


for module in (analysis, capture, drift, labelling, learning, operations, starting):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            flowdrift.add_command(command)


def main(arguments: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a scheduler's locale may be ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(flowdrift.main(arguments, "flowdrift", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        click.echo("Stopped. Run the command again to finish its work.", err=True)
        return ExitStatus.FAILED
    except Exception as error:
        failure = explain_failure(error)
        if failure is None or {"--verbose", "-v"} & set(arguments):
            raise
        click.echo(f"Error: {failure}", err=True)
        return failure.exit_status


def run() -> None:
    sys.exit(main(sys.argv[1:]))
