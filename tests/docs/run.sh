#!/usr/bin/env bash
# Runs a program in an empty folder, which is also its name directory.
set -euo pipefail

SHOAL_DIR=$(mktemp -d)
export SHOAL_DIR
trap 'rm -rf "$SHOAL_DIR"' EXIT
cd "$SHOAL_DIR"
"$1"
