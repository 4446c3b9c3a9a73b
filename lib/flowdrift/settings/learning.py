"""Settings for training, evolution and the gate."""

from flowdrift.settings.base import Section


class TrainSettings(Section):
    pass


class EvolveSettings(Section):
    pass


class GateSettings(Section):
    wait_for_person: bool = False
    """Keep a candidate that passed out of service until someone runs `flowdrift promote`."""
