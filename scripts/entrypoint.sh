#!/bin/sh
# The image's entry point: `derivant`, with directions for someone who has mounted no catalog.
if [ "$*" = run ] && [ -z "${DERIVANT_SOURCE:-}" ] && [ ! -e flow.yaml ] &&
  [ ! -e flow.yml ] && [ ! -e flow.json ]; then
  cat >&2 <<'HELP'
error: there is no catalog at /pipeline/flow.yaml

Mount the folder that holds yours, which user 10001 must be able to read:
  docker run -v "$PWD:/pipeline:ro" -v derivant-data:/data -p 127.0.0.1:8484:8484 IMAGE run [--brokers HOST:PORT]

Or start one in the current folder:
  docker run --user "$(id -u)" -v "$PWD:/pipeline" IMAGE init --language python

`docker run IMAGE --help` lists the commands.
HELP
  exit 1
fi
exec derivant "$@"
