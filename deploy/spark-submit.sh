#!/usr/bin/env bash
# Runs a stablerisk command under spark-submit, from the wheel.
#   spark-submit.sh WHEEL [spark-submit options] -- cohort STUDY --workspace DIR
# The wheel's dependencies must be installed where the driver and executors run.
# SPARK_HOME names the cluster's own Spark. Without it, the spark-submit on the PATH is taken.
set -euo pipefail
wheel=$1
shift
options=()
while [ "${1:?put -- before the stablerisk command}" != -- ]; do
  options+=("$1")
  shift
done
shift

code=$(mktemp -d)
trap 'rm -rf "$code"' EXIT
# Spark puts only .zip files on its executors' Python path. The driver gets a folder, which it can send on to Ray.
cp "$wheel" "$code/stablerisk.zip"
python3 -m zipfile --extract "$wheel" "$code"
cp "$(dirname "$0")/entry.py" "$code"

"${SPARK_HOME:+$SPARK_HOME/bin/}spark-submit" --py-files "$code/stablerisk.zip" "${options[@]}" "$code/entry.py" "$@"
