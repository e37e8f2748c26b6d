#!/usr/bin/env bash
# usage: tools/bench_oclgrind.sh
#
# Installs what is missing, builds, and times the reference beside Oclgrind on three kernels.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

need_targets ir-eval
need_debian oclgrind python3-numpy
/usr/bin/python3 "$kiln_root/tools/oclgrind/compare.py" --ir-eval "$kiln_build/bin/ir-eval" "$@"
