"""Settings for training, evolution and the gate."""

from typing import Annotated, Literal

from pydantic import Field

from flowdrift.settings.base import Section

Fraction = Annotated[float, Field(ge=0, lt=1)]
MAX_WORKERS = 24  # the shards of a training set


class Schedule(Section):
    epochs: int = Field(default=20, ge=1)
    """Passes over the samples."""
    min_steps: int = Field(default=300, ge=0)
    """A small set gets smaller batches and more epochs, until it has this many steps."""
    batch: int = Field(default=8192, ge=MAX_WORKERS)
    """The most samples in one step, over all workers together."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """muon takes orthogonal steps in the dense layers, and AdamW's in the rest."""
    learning_rate: float = Field(default=0.02, gt=0)
    """The highest rate."""
    anneal: bool = True
    """Warm the rate up, then lower it to zero. If false, it is constant."""
    weight_decay: float = Field(default=0.2, ge=0)
    """The share of each weight that a step takes off, over the rate."""
    noise: float = Field(default=1.0, gt=0, le=2)
    """Scales how much of each flow, and of its own features, `burstnet` loses in training."""


class TrainSettings(Schedule):
    network: Literal["burstnet", "ls-lstm"] = "burstnet"
    """The network that `train` starts; ls-lstm is the paper's. `evolve` keeps the serving one."""
    max_samples: int = Field(default=500_000, ge=100)
    """The most labelled flows that `train` uses. Rare classes keep all of theirs."""
    learn_background: bool = True
    """Let `train` learn from unlabelled flows too, as many as an evolution draws."""
    min_class_flows: int = Field(default=10, ge=1)
    """A class joins a model once it has this many labelled flows to train on."""
    calibrate: bool = True
    """Fit a softmax temperature on the labels of held-out clients."""
    false_rejects: Fraction = 0.05
    """The share of known apps' flows that may come out as `unknown`, in a model that could not
    learn the background. 0 rejects none."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Seeds the first weights and the batches, in `evolve` too."""
    workers: int = Field(default=1, ge=1, le=MAX_WORKERS)
    """Training processes, in `evolve` too; one for each GPU. One worker needs no launcher."""
    launcher: Literal["horovod", "horovod-spark", "torch"] = "horovod"
    """Starts several workers: horovodrun, Horovod in Spark's executors, or torch.distributed."""
    hosts: tuple[Annotated[str, Field(pattern=r"^\w[\w.-]*:[1-9]\d*$")], ...] = ()
    """Where horovodrun starts the workers over SSH, each as "host:slots". Unset: this machine."""
    interface: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None
    """The network interface between workers. Unset: loopback on one machine, else detected."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto trains on GPUs where there are any."""
    threads: int = Field(default=1, ge=1)
    """CPU threads of each worker. Results repeat exactly only for the same number."""


class EvolveSettings(Schedule):
    epochs: int = Field(default=8, ge=1)
    """Passes over the samples in the last round. Earlier rounds take half."""
    min_steps: int = Field(default=200, ge=0)
    """As `train.min_steps`."""
    weight_decay: float = Field(default=0.3, ge=0)
    """As `train.weight_decay`."""
    noise: float = Field(default=0.6, gt=0, le=2)
    """As `train.noise`, which holds instead where the background is learned."""
    when: Literal["useful", "severe_class", "model", "always"] = "useful"
    """model: on whole-model drift. severe_class: on a severe class too. useful: also when the new
    days have much to teach. always: every night."""
    silver: Literal["evidence", "confident"] = "evidence"
    """evidence weighs each flow by its client and server; confident is the paper's rule."""
    confident_above: Fraction = 0.997
    """The paper's rule takes the flows whose confidence is above this."""
    unused_share: Fraction = 0
    """The share of silver samples left out of training. The paper leaves out 0.2."""
    rounds: int = Field(default=2, ge=1, le=5)
    """Each further round weighs the evidence again, by the last round's answers."""
    neighbour_seconds: int = Field(default=40, ge=1, le=600)
    """A client's flows are evidence for each other if they start within this time."""
    max_days: int = Field(default=7, ge=1)
    """Silver samples come from at most this many of the newest days."""
    max_silver: int = Field(default=200_000, ge=100)
    """The most recent flows that a fine-tuning draws. Rare classes are drawn first."""
    max_labelled: int = Field(default=100_000, ge=0)
    """The most labelled flows that are replayed beside them. 0 replays none."""
    label_days: int = Field(default=14, ge=1)
    """Labels are read from the days labelled last; older ones come from the parent's samples."""


PAPER_RECIPE = EvolveSettings(
    when="model",
    silver="confident",
    unused_share=0.2,
    rounds=1,
    max_labelled=0,
    epochs=50,
    min_steps=0,
    batch=500,
    optimizer="adamw",
    noise=1,
    learning_rate=0.0025,
    anneal=False,
    weight_decay=0,
)


class GateSettings(Section):
    enabled: bool = True
    """If false, every candidate is promoted as unverified, as in the paper."""
    wait_for_person: bool = False
    """Keep a candidate that passed out of service until someone runs `flowdrift promote`."""
    min_flows: int = Field(default=100, ge=1)
    """Fresh labels decide once held-out clients have this many; else old labels are used."""
    class_flows: int = Field(default=50, ge=1)
    """A class with this many labelled flows is well sampled, and is checked by itself."""
    max_recall_loss: Fraction = 0.05
    """The most recall that a well-sampled class may lose on fresh labels."""
    max_old_f1_loss: Fraction = 0.02
    """With no fresh labels: the most macro-F1 that may be lost on old ones."""
    max_background_loss: Fraction = 0.03
    """By how much the share of unlabelled flows that are taken for an absent app may grow."""
    past_repair_recall: Fraction = 0.5
    """A class whose recall on fresh labels stays under this needs more labels."""
