"""Read captures into Delta tables: spark-submit jobs/ingest.py /data/captures"""

import sys

from flowdrift.cli import main

if __name__ == "__main__":
    sys.exit(main(["ingest", *sys.argv[1:]]))
