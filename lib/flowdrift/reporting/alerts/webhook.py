"""Posts alerts as JSON. Whatever the other end does, the night goes on."""

import json
import logging
import os
import threading
import urllib.request
from collections.abc import Mapping
from typing import Any

from flowdrift.settings.operations import AlertSettings

log = logging.getLogger(__name__)


def url(settings: AlertSettings) -> str:
    return os.environ.get(settings.webhook_url_variable, "")


def post(settings: AlertSettings, alert: Mapping[str, Any]) -> bool:
    """Whether it was delivered."""
    if not url(settings):
        return False
    # Chat servers read <...> in `text` as links and mentions, and labels come from users.
    text = alert["text"].translate(str.maketrans("<>", "‹›"))  # noqa: RUF001
    body = json.dumps({**alert, "text": text}, default=str).encode()
    problem = ["no answer in time"]

    def send() -> None:
        try:
            request = urllib.request.Request(
                url(settings), body, {"Content-Type": "application/json"}
            )
            urllib.request.urlopen(request, timeout=settings.webhook_timeout_seconds).close()
            problem.clear()
        except Exception as error:  # its text may quote the URL, which is a secret
            problem[0] = f"{type(error).__name__} {getattr(error, 'code', '')}".strip()

    # The socket's timeout alone would let a server that answers byte by byte hold us for ever.
    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    sender.join(settings.webhook_timeout_seconds)
    if problem:
        log.warning(f"The webhook did not take the {alert['event']} alert: {problem[0]}.")
    return not problem
