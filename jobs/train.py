"""Train a model from scratch on all labels: spark-submit jobs/train.py"""

import sys

from flowdrift.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
