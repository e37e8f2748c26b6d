#!/usr/bin/env bash
# Counts the instructions in the main loops of kiln's PTX, or of Triton's. See --help.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

need_triton
PYTHONPATH=$kiln_root/tools exec "$kiln_cache/triton/bin/python" -m bench.main_loop "$@"
