#!/usr/bin/env bash
# Runs `nightly` and then `maintain`: night.sh python, or night.sh spark-submit FLAGS...
# Retention must not wait for a night that succeeds, so `maintain` runs either way.
jobs=$(dirname "$0")/../jobs
status=0
for job in nightly maintain; do
    "$@" "$jobs/$job.py"
    case $? in
        0 | 3) ;; # 3 is "done, but some input was damaged"
        *) status=1 ;;
    esac
done
exit $status
