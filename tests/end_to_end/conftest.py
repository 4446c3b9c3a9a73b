import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from flowdrift.stages.tools import demo
from flowdrift.synthetic.traffic import Scenario

# Night 1 trains a model, night 2 sees the update and evolves, and night 3 is scored by model 2.
SCENARIO = Scenario(day_count=3, update_on=2)


@pytest.fixture(scope="session")
def demo_run(spark, tmp_path_factory):
    """The demo's folder, and all that it showed. Tests leave it as it is."""
    folder, shown = tmp_path_factory.mktemp("demo"), []
    shown.append(demo.run(folder, None, SCENARIO, shown.append))
    return folder, shown


@pytest.fixture
def nights(demo_run, tmp_path, monkeypatch):
    """A copy of the demo's warehouse as ./warehouse, under the demo's settings."""
    folder, _ = demo_run
    shutil.copytree(folder / "warehouse", tmp_path / "warehouse")
    monkeypatch.setenv("FLOWDRIFT_CONFIG", str(folder / "flowdrift.toml"))
    monkeypatch.setenv("FLOWDRIFT_WAREHOUSE", str(tmp_path / "warehouse"))
    return tmp_path / "warehouse"


@pytest.fixture
def configure(demo_run, tmp_path, monkeypatch):
    """Adds to the demo's settings."""
    folder, _ = demo_run

    def add(text):
        settings = (folder / "flowdrift.toml").read_text()
        for name in ("inbox", "name_rules.csv"):
            settings = settings.replace(f'"{name}"', f'"{folder / name}"')
        (tmp_path / "settings.toml").write_text(f"{settings}\n{text}")
        monkeypatch.setenv("FLOWDRIFT_CONFIG", str(tmp_path / "settings.toml"))

    return add


@pytest.fixture
def webhook(monkeypatch):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.answer == 200:
                server.alerts.append(alert)
            self.send_response(server.answer)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Receiver)
    server.alerts, server.answer = [], 200
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("FLOWDRIFT_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/s3cret")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()
