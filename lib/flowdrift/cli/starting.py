"""Commands for getting started."""

import os
from pathlib import Path

import click

from flowdrift.cli.options import Call, command
from flowdrift.cli.output import print_outcome
from flowdrift.stages.outcome import Outcome


@command("setup", example="setup --s3")
@click.option("--s3", is_flag=True, help="Also fetch Spark's S3 libraries (700 MB).")
def setup(call: Call, s3: bool) -> Outcome:
    """Add Delta to the installed Spark, and compile the inner loops. Run it once."""
    from flowdrift.capture import local
    from flowdrift.model.warm_up import warm_up
    from flowdrift.warehouse import spark_install

    spark_install.install(s3=s3)
    click.echo("Compiling the inner loops; this takes up to a minute, once.", err=True)
    local.warm_up()
    warm_up()
    return Outcome([f"flowdrift is ready, with Spark at {spark_install.spark_home()}."])


@command("init", example="init /srv/flowdrift")
@click.argument("folder", type=Path, default=".")
def init(call: Call, folder: Path) -> Outcome:
    """Write conf/ and jobs/ into FOLDER. A file that is there already is left alone."""
    from flowdrift.stages.tools import init

    return init.run(folder)


@command("demo", example="demo")
@click.argument("folder", type=Path, default="demo")
@click.option("--samples", type=Path, metavar="FOLDER", help="Write the captures here instead.")
def demo(call: Call, folder: Path, samples: Path | None) -> Outcome:
    """Run five nights on synthetic captures, in FOLDER (by default ./demo)."""
    from flowdrift.stages.tools import demo
    from flowdrift.synthetic.traffic import Scenario
    from flowdrift.warehouse import spark_install

    spark_install.require_installed(s3=False)
    os.environ.setdefault("SPARK_SUBMIT_OPTS", spark_install.QUICK_START_OPTIONS)
    if call.warehouse or call.config:
        click.echo(f"The demo keeps its own warehouse and settings, in {folder}.", err=True)
    return demo.run(
        folder,
        samples,
        Scenario(is_tidy=False),
        (lambda _: None) if call.as_json else print_outcome,
    )
