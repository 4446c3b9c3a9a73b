"""Judge drift for each class: spark-submit jobs/drift_window.py --day 2025-03-01"""

import sys

from flowdrift.cli import main

if __name__ == "__main__":
    sys.exit(main(["drift-window", *sys.argv[1:]]))
