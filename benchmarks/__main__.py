"""Every speed benchmark, one after another: python -m benchmarks [--size small|large]"""

import subprocess
import sys

for name in ("ingest", "infer", "models", "drift", "night"):
    print(f"\n=== python -m benchmarks.{name} ===", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]], check=True)
