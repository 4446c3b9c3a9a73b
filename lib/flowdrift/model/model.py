"""A trained classifier, and its one file: safetensors with a JSON description."""

import json
from dataclasses import asdict, dataclass, field

import safetensors.torch
import torch
from safetensors import SafetensorError

from flowdrift.errors import WarehouseError
from flowdrift.model.burstnet import BurstNet
from flowdrift.model.lstm import LsLstm
from flowdrift.model.network import Network

NETWORKS: dict[str, type[BurstNet] | type[LsLstm]] = {BurstNet.name: BurstNet, LsLstm.name: LsLstm}
_METADATA_KEY = "flowdrift"  # one key, because safetensors writes several in no fixed order
_FORMAT = 3


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    """Logits are divided by this before the softmax."""
    reject_below: float | None = None
    """A flow whose energy (log-sum-exp of the logits) is lower is `unknown`. None rejects none."""
    class_limits: dict[str, float] = field(default_factory=dict)
    """Lower limits for the flows whose likeliest class is one of these."""
    knows_background: bool = False
    """It learned the odds of `unknown` from unlabelled flows, so its limit is 0."""


@dataclass(frozen=True)
class Model:
    network: Network
    classes: tuple[str, ...]
    calibration: Calibration = field(default_factory=Calibration)

    @classmethod
    def untrained(cls, network: str, classes: tuple[str, ...], seed: int = 0) -> "Model":
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            return cls(NETWORKS[network](len(classes)), classes)

    def to_bytes(self) -> bytes:
        """Equal models give equal bytes."""
        description = {
            "format": _FORMAT,
            "network": self.network.name,
            "shape": self.network.shape,
            "classes": self.classes,
            "calibration": asdict(self.calibration),
        }
        weights = {name: value.cpu().clone() for name, value in self.network.state_dict().items()}
        return safetensors.torch.save(
            weights, {_METADATA_KEY: json.dumps(description, sort_keys=True)}
        )

    @classmethod
    def from_bytes(cls, blob: bytes) -> "Model":
        try:
            weights = safetensors.torch.load(blob)
            header = json.loads(blob[8 : 8 + int.from_bytes(blob[:8], "little")])
            description = json.loads(header["__metadata__"][_METADATA_KEY])
        except (SafetensorError, KeyError, ValueError) as error:
            raise WarehouseError(
                f"These are not the weights of a flowdrift model ({error}). "
                "Restore the file, or roll back to another model."
            ) from error
        if description["format"] > _FORMAT or description["network"] not in NETWORKS:
            raise WarehouseError("A newer flowdrift trained this model. Upgrade flowdrift.")
        if not all(value.isfinite().all() for value in weights.values()):
            raise WarehouseError("The model's weights are not finite. Roll back to another model.")
        if description["format"] == 1 and description["network"] == BurstNet.name:
            description["shape"]["smoothing"] = 0
        classes = tuple(description["classes"])
        network = NETWORKS[description["network"]](len(classes), **description["shape"])
        network.load_state_dict(weights)
        return cls(network, classes, Calibration(**description["calibration"]))
