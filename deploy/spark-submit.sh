#!/usr/bin/env bash
# Runs a stablerisk command under spark-submit, from the wheel.
#   spark-submit.sh WHEEL [spark-submit options] -- cohort STUDY --workspace DIR
# The wheel's dependencies must be installed where the driver and executors run.
set -euo pipefail
wheel=$1
shift
options=()
while [ "${1:?put -- before the stablerisk command}" != -- ]; do
  options+=("$1")
  shift
done
shift

# Spark puts only .zip files on its executors' Python path.
code=$(mktemp -d)
trap 'rm -rf "$code"' EXIT
cp "$wheel" "$code/stablerisk.zip"

spark-submit --py-files "$code/stablerisk.zip" "${options[@]}" "$(dirname "$0")/entry.py" "$@"
