"""Score flows with the serving model: spark-submit jobs/infer.py --day 2025-03-01"""

import sys

from flowdrift.cli import main

if __name__ == "__main__":
    sys.exit(main(["infer", *sys.argv[1:]]))
