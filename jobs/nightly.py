"""Do all that is due: spark-submit jobs/nightly.py --config conf/flowdrift.toml"""

import sys

from flowdrift.cli import main

if __name__ == "__main__":
    sys.exit(main(["nightly", *sys.argv[1:]]))
