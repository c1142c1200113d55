#!/usr/bin/env bash
# Runs a stablerisk command as a Ray job, from the wheel.
#   ray-submit.sh WHEEL ADDRESS train STUDY --workspace DIR
# Only the wheel and the study travel, so the workspace and every path in the study must be absolute or s3://.
# `ray` reads the token from RAY_AUTH_TOKEN or its own file; it is never on a command line.
set -euo pipefail
wheel=$1 address=$2 command=$3 study=$4
shift 4

parcel=$(mktemp -d)
trap 'rm -rf "$parcel"' EXIT
python -m zipfile --extract "$wheel" "$parcel"
cp "$study" "$parcel/study.yaml"

RAY_AUTH_MODE=${RAY_AUTH_MODE:-token} ray job submit --address "$address" --working-dir "$parcel" \
  -- python -m stablerisk "$command" study.yaml "$@"
