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


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET that has no body, and take its 200 for a delivery."""

    def redirect_request(self, *_: Any) -> None:
        return None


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
            opener = urllib.request.build_opener(_NoRedirects)
            opener.open(request, timeout=settings.webhook_timeout_seconds).close()
            problem.clear()
        except Exception as error:  # its text may quote the URL, which is a secret
            code = getattr(error, "code", "")
            advice = ", a redirect; use the URL that it leads to" if code in range(300, 400) else ""
            problem[0] = f"{type(error).__name__} {code}{advice}".strip()

    # The socket's timeout alone would let a server that answers byte by byte hold us for ever.
    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    sender.join(settings.webhook_timeout_seconds)
    if problem:
        log.warning(f"The webhook did not take the {alert['event']} alert: {problem[0]}.")
    return not problem
