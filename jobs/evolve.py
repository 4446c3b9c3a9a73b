"""Repair the serving model if it has drifted: spark-submit jobs/evolve.py"""

import sys

from flowdrift.cli import main

if __name__ == "__main__":
    sys.exit(main(["evolve", *sys.argv[1:]]))
