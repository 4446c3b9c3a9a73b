#!/usr/bin/env bash
# Tells Spark which cards an executor has.
set -euo pipefail
cards=$(nvidia-smi --query-gpu=index --format=csv,noheader | sed 's/.*/"&"/' | paste -sd,)
echo "{\"name\": \"gpu\", \"addresses\": [$cards]}"
