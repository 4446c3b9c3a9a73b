"""Wrote warehouse-0.2.0.tar.xz: three nights of release 0.2.0 on synthetic captures.

The first night trains, the second evolves, and the third is scored by the second model. Run it
with that release installed, not with this checkout:  python make.py EMPTY_FOLDER
"""

import shutil
import sys
from pathlib import Path

from flowdrift.cli import main
from flowdrift.model.burstnet import BurstNet
from flowdrift.stages import demo
from flowdrift.synthetic.samples import write_samples
from flowdrift.synthetic.traffic import Scenario

BurstNet.__init__.__kwdefaults__.update(embedding=8, channels=16, hidden=32)  # a small file
folder = Path(sys.argv[1])
config = demo.prepare(folder)
config.write_text(config.read_text() + "[drift]\nmin_flows = 20\n")
captures = write_samples(Scenario(day_count=3, update_on=2, clients=100), folder)
for capture in captures:
    shutil.copy(capture, folder / "inbox")
    assert main(["nightly", "--config", str(config)]) == 0
    if capture == captures[1]:
        assert main(["evolve", "--force", "--config", str(config)]) == 0
shutil.rmtree(folder / "warehouse/_lock")
(folder / "warehouse/report.html").unlink()
shutil.make_archive("warehouse-0.2.0", "xztar", folder, "warehouse", owner="root", group="root")
