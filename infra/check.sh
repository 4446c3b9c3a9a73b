#!/usr/bin/env bash
# Validates the deployment files without deploying them. Needs micromamba and systemd-analyze.
set -euo pipefail
cd "$(dirname "$0")"
tools=${XDG_CACHE_HOME:-$HOME/.cache}/flowdrift/infra-checks

if [ ! -e "$tools/ready" ]; then
    micromamba create -q -y -p "$tools/conda" -c conda-forge shellcheck
    python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install -q dockerfile-parse kubernetes-validate apache-airflow-task-sdk \
        apache-airflow-providers-standard
    touch "$tools/ready"
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$tools/python/bin/python" -c 'import os, dockerfile_parse
for step in dockerfile_parse.DockerfileParser("Dockerfile").structure:
    if step["instruction"] == "COPY":
        assert all(os.path.exists(f"../{name}") for name in step["value"].split()[:-1]), step
    if step["instruction"] == "RUN":
        print(step["value"])' | "$tools/conda/bin/shellcheck" --shell sh -
"$tools/conda/bin/shellcheck" ./*.sh ../.ci/run
"$tools/python/bin/kubernetes-validate" --strict kubernetes.yaml

# systemd checks that the program exists, so point it at this checkout's.
sed "s|/opt/flowdrift|$(cd .. && pwd)|g" flowdrift-nightly.service >"$scratch/flowdrift-nightly.service"
cp flowdrift-nightly.timer "$scratch"
systemd-analyze verify "$scratch"/flowdrift-nightly.*

AIRFLOW_HOME=$scratch "$tools/python/bin/python" -B -c 'from airflow_dag import dag
dag.validate()
assert dag.get_task("nightly").downstream_task_ids == {"maintain"}'
echo "The deployment files are valid."
