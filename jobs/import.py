"""Add flows that were metered elsewhere: spark-submit jobs/import.py flows.parquet"""

import sys

from flowdrift.cli import main

if __name__ == "__main__":
    sys.exit(main(["import", *sys.argv[1:]]))
