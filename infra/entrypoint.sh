#!/usr/bin/env bash
# Spark on Kubernetes starts the image with the one word "executor", and the rest in variables.
set -euo pipefail
[ "${1:-}" = executor ] || exec "$@"

java_options=()
for name in $(compgen -v SPARK_JAVA_OPT_ | sort -V); do java_options+=("${!name}"); done
exec java "${java_options[@]}" "-Xmx$SPARK_EXECUTOR_MEMORY" \
    -cp "${SPARK_CONF_DIR:-$SPARK_HOME/conf}:$SPARK_HOME/jars/*" \
    org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
    --driver-url "$SPARK_DRIVER_URL" --app-id "$SPARK_APPLICATION_ID" \
    --executor-id "$SPARK_EXECUTOR_ID" --cores "$SPARK_EXECUTOR_CORES" \
    --hostname "$SPARK_EXECUTOR_POD_IP" --podName "$SPARK_EXECUTOR_POD_NAME" \
    --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID"
