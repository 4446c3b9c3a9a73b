"""Errors that a user can fix. Each message names the cause and the remedy."""

from enum import IntEnum


class ExitStatus(IntEnum):
    DONE = 0
    FAILED = 1
    WRONG_CALL = 2
    DAMAGED_INPUT = 3
    DRIFT_FOUND = 4


class FlowdriftError(Exception):
    """Printed without a traceback. Any other exception is a bug and keeps its own."""

    exit_status = ExitStatus.FAILED


class SettingsError(FlowdriftError):
    """A flag or a setting is wrong."""

    exit_status = ExitStatus.WRONG_CALL


class InputError(FlowdriftError):
    """A file that the user named is missing or cannot be understood."""


class MissingInputError(FlowdriftError):
    """An earlier stage has not produced what this one needs."""


class WarehouseError(FlowdriftError):
    """The warehouse is absent, locked, damaged or of a newer format."""


class MissingTableError(WarehouseError):
    """A table's folder holds no Delta log."""


class SetupError(FlowdriftError):
    """Something that the command needs is not installed."""


class TrainingError(FlowdriftError):
    """Training could not start, or did not finish."""
