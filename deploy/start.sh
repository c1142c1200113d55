#!/usr/bin/env bash
# Spark on Kubernetes starts its pods with the argument `driver` or `executor`. Any other command runs as it is.
set -euo pipefail

# A pod's own log is deleted with it, so the output is also kept on the volume that STABLERISK_LOGS names.
if [ -n "${STABLERISK_LOGS:-}" ]; then
  log=$STABLERISK_LOGS/$(date -u +%Y-%m-%dT%H%M%S)-$HOSTNAME.log
  STABLERISK_LOGS='' "$0" "$@" 2>&1 | tee --output-error=warn "$log"
  exit
fi

case ${1:?name a command} in
  driver)
    shift
    exec spark-submit --deploy-mode client --conf "spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS" "$@"
    ;;
  executor)
    java_options=()
    for name in $(printf '%s\n' "${!SPARK_JAVA_OPT_@}" | sort --version-sort); do
      java_options+=("${!name}")
    done
    exec java "${java_options[@]}" "-Xmx$SPARK_EXECUTOR_MEMORY" \
      -cp "${SPARK_CONF_DIR:-$SPARK_HOME/conf}:$SPARK_HOME/jars/*:${SPARK_CLASSPATH:-}:$PWD" \
      org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
      --driver-url "$SPARK_DRIVER_URL" --app-id "$SPARK_APPLICATION_ID" \
      --executor-id "$SPARK_EXECUTOR_ID" --cores "$SPARK_EXECUTOR_CORES" \
      --hostname "$SPARK_EXECUTOR_POD_IP" --podName "$SPARK_EXECUTOR_POD_NAME" \
      --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID"
    ;;
  *)
    exec "$@"
    ;;
esac
