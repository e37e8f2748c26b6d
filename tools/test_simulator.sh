#!/usr/bin/env bash
# usage: tools/test_simulator.sh [PYTEST OPTION...]
#
# Installs what is missing, builds the CUDA simulator, and runs Triton's and nvcc's PTX on it. Then compares
# kiln's main loops with Triton's.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

need_targets kiln_simulator ir-dump
export KILN_IR_DUMP=$kiln_build/bin/ir-dump
need_triton
if [[ $(nvcc --version 2>/dev/null) != *"release 13.0"* ]]; then
  need_conda "$kiln_cache/nvcc" cuda-nvcc-impl=13.0
  export KILN_NVCC=$kiln_cache/nvcc/bin/nvcc
fi
"$kiln_cache/triton/bin/python" -m pytest "$kiln_root/tests/other_compilers" "$@"
