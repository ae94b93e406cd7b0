#!/usr/bin/env bash
# Runs the demo in a scratch folder. With DERIVANT_BROKERS set, it runs on Kafka instead of the embedded log.
set -euo pipefail
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export DERIVANT_DATA_DIR=$scratch/data DEMO_DATABASE=$scratch/report.db

python3 orders.py 200000 | derivant ingest demo/orders
derivant run --until-caught-up
python3 report.py "$DEMO_DATABASE"
