"""Settings for scoring and drift verdicts."""

from flowdrift.settings.base import Section


class InferSettings(Section):
    pass


class DriftSettings(Section):
    pass
