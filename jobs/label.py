"""Label flows by their server names: spark-submit jobs/label.py --rules rules.csv"""

import sys

from flowdrift.cli import main

if __name__ == "__main__":
    sys.exit(main(["label", *sys.argv[1:]]))
