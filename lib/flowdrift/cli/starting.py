"""Commands for getting started."""

import click

from flowdrift.cli.options import Call, command
from flowdrift.stages.outcome import Outcome


@command("setup", example="setup --s3")
@click.option("--s3", is_flag=True, help="Also fetch Spark's S3 libraries (700 MB).")
def setup(call: Call, s3: bool) -> Outcome:
    """Add Delta to the installed Spark, and compile the packet loop."""
    from flowdrift.warehouse import spark_install

    spark_install.install(s3=s3)
    return Outcome([f"Spark at {spark_install.spark_home()} is ready."])
