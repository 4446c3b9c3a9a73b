"""Scoring and training on one GPU, beside eager float32 torch. Needs only torch 2.11 or later.

PYTHONPATH=lib python -m benchmarks.gpu [--size small|large]

The flows are random, and so are the weights. `--device cpu` checks this script, with Numba.
"""

import argparse
import copy
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from flowdrift.model.burstnet import BurstNet
from flowdrift.model.lstm import LsLstm
from flowdrift.model.network import FLOW_LENGTH, Network
from flowdrift.model.ranking import Ranker
from flowdrift.training.loop import Ranks, Shard, Trainer
from flowdrift.training.plan import Plan

SIZES = {"tiny": 2_048, "small": 262_144, "large": 2_097_152}
CLASSES = 36
BATCH = 512


def random_flows(count: int) -> tuple[Tensor, Tensor]:
    shape = (count, FLOW_LENGTH)
    present = torch.arange(FLOW_LENGTH) < torch.randint(8, FLOW_LENGTH + 1, (count, 1))
    sizes = torch.randint(1, 1461, shape) * (2 * torch.randint(2, shape) - 1) * present
    return sizes.int(), 100 * torch.rand(shape)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """The best of three, so that warming up and capturing are left out."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


def scoring(
    network: Network, sizes: Tensor, gaps: Tensor, device: torch.device
) -> tuple[float, float, float]:
    """Seconds from host memory to host memory, eager and ours, and the largest difference."""
    plain = copy.deepcopy(network).to(device).eval()

    @torch.no_grad()
    def eager(batch: int) -> Tensor:
        parts = zip(sizes.split(batch), gaps.split(batch), strict=True)
        tokens = (plain.tokens(some.to(device), timing.to(device)) for some, timing in parts)
        return torch.cat([plain(each).softmax(1).amax(1) for each in tokens]).cpu()

    ranker = Ranker(network, device=str(device))
    theirs = min(seconds(partial(eager, batch), device) for batch in (2048, 8192, 32768))
    ours = seconds(partial(ranker.rank, sizes, gaps), device)
    difference = (ranker.rank(sizes, gaps).probabilities[:, 0] - eager(8192)).abs().max()
    return theirs, ours, float(difference)


def training(
    network: Network, sizes: Tensor, gaps: Tensor, device: torch.device
) -> tuple[float, float]:
    """Seconds for one epoch with the data on the device, eager and ours."""
    count = len(sizes)
    tokens, truth = network.tokens(sizes, gaps), torch.randint(CLASSES, (count,))
    shard = Shard(torch.arange(count), tokens, functional.one_hot(truth, CLASSES).float())
    plan = Plan(samples=count, batch=BATCH, epochs=3, learning_rate=0.001)
    trainer = Trainer(copy.deepcopy(network), shard, plan, Ranks(), device)

    plain, tokens, truth = copy.deepcopy(network).to(device), tokens.to(device), truth.to(device)
    optimizer = torch.optim.AdamW(plain.parameters(), fused=True)

    def eager() -> None:
        for rows in torch.randperm(count, device=device).split(BATCH):
            noise = plain.noise(torch.rand(len(rows), plain.noise_width, device=device), 1)
            optimizer.zero_grad()
            functional.cross_entropy(plain(tokens[rows], noise), truth[rows]).backward()
            optimizer.step()

    return seconds(eager, device), seconds(trainer.run_epoch, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--device", default="cuda:0")
    given = parser.parse_args()
    device, count = torch.device(given.device), SIZES[given.size]
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("There is no GPU here, so nothing was measured.")
    torch.manual_seed(0)
    sizes, gaps = random_flows(count)

    def report(work: str, flows: int, theirs: float, ours: float, note: str = "") -> None:
        print(f"{work:18}{flows / theirs:16,.0f}{flows / ours:20,.0f}{theirs / ours:8.2f}x  {note}")

    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU")
    print(f"{'':18}{'eager flows/s':>16}{'flowdrift flows/s':>20}{'ratio':>9}")
    for network in (LsLstm(CLASSES), BurstNet(CLASSES)):
        theirs, ours, difference = scoring(network, sizes, gaps, device)
        report(f"score {network.name}", count, theirs, ours, f"confidence within {difference:.1e}")
        some = count // 4
        report(f"train {network.name}", some, *training(network, sizes[:some], gaps[:some], device))


if __name__ == "__main__":
    main()
