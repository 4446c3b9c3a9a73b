"""Tells trouble with the machine or the input from a bug, which keeps its traceback."""

import re

from flowdrift import errors
from flowdrift.errors import FlowdriftError

# Spark and deltalake wrap the cause in their own exceptions, and keep only its text.
_RAISED_IN_A_TASK = re.compile(r"^flowdrift\.errors\.(\w+): (.+)$", re.MULTILINE)
_DATA_FILE = re.compile(r"part-[\w.-]+?\.parquet\b")
_UNREADABLE = re.compile(
    r"(?:FAILED_READ_FILE|Could not open Parquet|Failed to open local file|Parquet error)"
    r".*?([^\s'\"]*\.parquet)\b"
)
_JVM_DIED = (
    "Spark's JVM died, perhaps for lack of memory. Run the command again; it goes on where it "
    "stopped."
)
_MACHINE_TROUBLE = {
    "No space left on device": "A disk is full. Free some space, then run the command again.",
    "OutOfMemoryError": "Spark ran out of memory. Raise spark.driver.memory, or on a cluster "
    "spark.executor.memory, then run the command again.",
    "Python worker exited unexpectedly": "A Spark worker died, perhaps for lack of memory. "
    "Run the command again; it goes on where it stopped.",
    "JAVA_GATEWAY_EXITED": "Spark's JVM did not start; its own words, if any, are above. Check "
    "that `java -version` shows 17 or later, and the memory in spark.conf.",
    "Answer from Java side is empty": _JVM_DIED,
}


def explain_failure(error: Exception) -> FlowdriftError | None:
    if isinstance(error, FlowdriftError):
        return error
    text = describe(error)
    if raised := _RAISED_IN_A_TASK.search(text):
        return getattr(errors, raised[1])(raised[2])
    for sign, explanation in _MACHINE_TROUBLE.items():
        if sign in text:
            return FlowdriftError(explanation)
    if unreadable := _UNREADABLE.search(text):
        return errors.WarehouseError(unreadable_file(unreadable[1]))
    if type(error.__cause__ or error).__name__ == "Py4JNetworkError":
        return FlowdriftError(_JVM_DIED)
    if isinstance(error, OSError):
        return FlowdriftError(f"{text}. Check the path, its permissions and the storage behind it.")
    return None


def unreadable_file(file: object) -> str:
    return f"The file {file} cannot be read. If it is damaged or missing, restore it from a backup."


def data_files_named(error: Exception) -> set[str]:
    """The names of the tables' files that an error mentions, whichever engine raised it."""
    return set(_DATA_FILE.findall(describe(error)))


def describe(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # a Java exception asks the JVM for its text, and the JVM may be gone
        return "Answer from Java side is empty"
