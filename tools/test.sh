#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

usage="usage: tools/test.sh [--full] [-DCMAKE_OPTION=VALUE ...]

Installs what is missing, builds everything into build/ and runs the tests.
--full tries far more inputs and random programs, builds kiln with pip, inside another project and with each back end
alone, runs it on a bare Debian, also builds and tests with Clang 22, and runs the tests of ir/ and reference/ under ASan, UBSan and TSan."

full=false
options=(-DKILN_BUILD_TESTS=ON -DPython_EXECUTABLE="$kiln_python")
for argument in "$@"; do
  case $argument in
    --full) full=true ;;
    -D?*) options+=("$argument") ;;
    -h | --help) echo "$usage" && exit ;;
    *) printf 'kiln: error: unknown argument %s\n%s\n' "$argument" "$usage" >&2 && exit 2 ;;
  esac
done

# Debian's lavapipe and conda-forge's depart from IEEE 754 in different ways, so the tests run on both.
need_second_vulkan_driver() {
  need_conda "$kiln_cache/lavapipe" mesa-lavapipe
  options+=("-DKILN_SECOND_VULKAN_ICD=$kiln_cache/lavapipe/share/vulkan/icd.d/lvp_icd.$(uname -m).json")
  # Debian's validation layer does not know cooperative matrices.
  need_conda "$kiln_cache/validation" vulkan-validation-layers
  options+=("-DKILN_NEW_VULKAN_LAYER=$kiln_cache/validation")
}

need_ptxas() {
  local ptxas
  if ! ptxas=$(command -v ptxas); then
    need_conda "$kiln_cache/ptxas" cuda-nvcc-tools=13
    ptxas=$kiln_cache/ptxas/bin/ptxas
  fi
  options+=("-DKILN_PTXAS=$ptxas")
}

need_neighbours() {
  need_conda "$kiln_cache/neighbours" 'fmt>=11' 'tbb-devel>=2022'
  options+=("-DKILN_NEIGHBOURS=$kiln_cache/neighbours")
}

need_onnxruntime() {
  need_conda "$kiln_cache/onnxruntime" 'onnxruntime-cpp=1.24=*cpu'
  options+=("-DONNXRUNTIME_ROOT=$kiln_cache/onnxruntime")
}

# build_and_test FOLDER [CMAKE OPTION...]
build_and_test() {
  configure "$@" "${options[@]}"
  build "$1" all
  ctest --test-dir "$1" --output-on-failure --no-tests=error --parallel "$(nproc)"
}

need_build_packages
need_debian git vulkan-validationlayers libegl1 glslang-tools graphviz
need_debian qemu-user
[[ $(uname -m) == aarch64 ]] || need_debian gcc-aarch64-linux-gnu libc6-dev-arm64-cross
need_second_vulkan_driver
need_ptxas
need_neighbours
need_onnxruntime
need_python

if $full; then
  need_debian clang-22 debootstrap
  KILN_FULL_TESTS=1 KILN_RANDOM_PROGRAMS=${KILN_RANDOM_PROGRAMS:-500} build_and_test "$kiln_build"
  build_and_test "$kiln_build-clang" -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22
  test_sanitized address
  test_sanitized thread
else
  build_and_test "$kiln_build"
fi
