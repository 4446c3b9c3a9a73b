"""Compact the tables and apply retention: spark-submit jobs/maintain.py"""

import sys

from flowdrift.cli import main

if __name__ == "__main__":
    sys.exit(main(["maintain", *sys.argv[1:]]))
