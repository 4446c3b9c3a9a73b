"""Commands that train models, and try them on files."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flowdrift.cli.capture import sensor_option, sources_of
from flowdrift.cli.options import Body, Call, command, day_options
from flowdrift.stages.outcome import Outcome

if TYPE_CHECKING:
    from flowdrift.stages.context import DayRange

_DAY = click.DateTime(["%Y-%m-%d"])


def _training_options(body: Body) -> Body:
    workers = click.option("--workers", type=int, metavar="N", help="Training processes.")
    seed = click.option("--seed", type=int, metavar="N", help="Seed of the weights and batches.")
    return workers(seed(body))


@command("train", example="train --from 2025-03-01 --to 2025-03-07")
@day_options
@_training_options
@click.option("--network", type=click.Choice(["burstnet", "ls-lstm"]), help="The architecture.")
def train(
    call: Call, days: "DayRange", workers: int | None, seed: int | None, network: str | None
) -> Outcome:
    """Train a model from scratch on all labels.

    The first model serves at once; a later one must pass the gate.
    """
    from flowdrift.stages.learn import train

    call.override("train", workers=workers, seed=seed, network=network)
    with call.writing() as context:
        return train.run(context, days)


@command("evolve", example="evolve --force --workers 2")
@day_options
@_training_options
@click.option("--force", is_flag=True, help="Evolve even if nothing has drifted.")
def evolve(
    call: Call, days: "DayRange", workers: int | None, seed: int | None, force: bool
) -> Outcome:
    """Repair a drifted model: silver samples, fine-tuning, gate."""
    from flowdrift.stages.learn import evolve

    call.override("train", workers=workers, seed=seed)
    with call.writing() as context:
        return evolve.run(context, days, force=force)


@command("backtest", example="backtest labelled.parquet --train-to 2025-03-07 --min-f1 0.85")
@click.argument("file")
@click.option("--rules", metavar="FILE", help="Label by these name rules; the rest is background.")
@click.option(
    "--truth", metavar="FILE", help="A flow_id and label for each flow, if FILE has none."
)
@click.option(
    "--train-to",
    type=_DAY,
    metavar="DATE",
    help="Last day of training.  [default: a quarter of the days]",
)
@click.option(
    "--adapt-from", type=_DAY, metavar="DATE", help="Skip the days between training and this."
)
@click.option(
    "--test-from",
    type=_DAY,
    metavar="DATE",
    help="Evolve once, before this day, and not every night.",
)
@click.option(
    "--ways",
    default="frozen,paper,default,budget,ceiling",
    show_default=True,
    help="The ways to compare.",
)
@click.option(
    "--seeds", type=click.IntRange(1, 100), default=3, show_default=True, help="Repeats of it all."
)
@click.option(
    "--budget",
    type=click.IntRange(1, 10_000),
    default=1000,
    show_default=True,
    help="Labels for each evolution of the way budget.",
)
@click.option(
    "--min-f1",
    type=click.FloatRange(0, 1),
    default=0.8,
    show_default=True,
    help="Say how long each way stays above this.",
)
@click.option("--detectors/--no-detectors", default=True, help="Also score the drift detectors.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="backtest",
    show_default=True,
    help="Folder for the JSON and the chart.",
)
@_training_options
def backtest(
    call: Call,
    file: str,
    train_to: datetime | None,
    adapt_from: datetime | None,
    test_from: datetime | None,
    ways: str,
    workers: int | None,
    seed: int | None,
    **rest: Any,
) -> Outcome:
    """Replay labelled flows in time, and compare ways to adapt.

    FILE is anything that `import` reads, with a `label` column or --rules. No warehouse is touched.
    Each worker replays one seed at a time.
    """
    from flowdrift.stages.tools import backtest

    call.override("train", workers=workers, seed=seed)
    return backtest.run(
        call.settings,
        file,
        train_to=train_to.date() if train_to else None,
        adapt_from=adapt_from.date() if adapt_from else None,
        test_from=test_from.date() if test_from else None,
        ways=ways.replace(",", " ").split(),
        **rest,
    )


@command("classify", example="classify capture.pcap")
@click.argument("paths", nargs=-1, required=True)
@click.option("--out", type=Path, metavar="FILE", help="Write a .parquet or .csv file instead.")
@sensor_option
def classify(call: Call, paths: tuple[str, ...], out: Path | None, sensor: str | None) -> Outcome:
    """Print each flow's app by the serving model. It needs no Java and changes no table."""
    from flowdrift.capture.files import require_sources

    sources = sources_of(call, paths, sensor)
    require_sources(sources)
    call.reading().registry.require_serving()  # before the seconds that torch takes to load
    from flowdrift.stages.tools import classify

    return classify.run(call.settings, sources, out)
