#!/usr/bin/env bash
# usage: check.sh BUILD_FOLDER PYTHON
#
# Rehearses the GPU bundle at small sizes, on lavapipe and the simulated CUDA driver, with PyTorch on the processor.
# It sees nothing of the checkout, and no JAX or gguf, which a GPU's machine may lack.
set -euo pipefail
built=$1 python=$2
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export KILN_CACHE_DIR=$work/cache

fail() { echo "FAILED: $*" && exit 1; }

"$root/tools/bundle.sh" --built "$built" -o bundle.tar.gz --small
mkdir 'un packed' path driver home
tar -xzf bundle.tar.gz -C 'un packed'
bundle="$work/un packed/kiln-gpu"
ln -s "$python" path/python3
cp -L "$built/tests/simulator/libcuda.so.1" driver
for module in jax gguf; do echo "raise ImportError('not installed')" >"$bundle/python/$module.py"; done

system="linux-vdso|ld-linux|lib(c|m|dl|pthread|gcc_s|stdc\+\+)\.so"
needed=$(ldd "$bundle"/{bin/*,tests/*,python/kiln/*.so} | grep -Ev "$system|/kiln-gpu/" || true)
[[ -z $needed ]] || fail "the bundle needs $needed"

# expect STATUS PATTERN ARGUMENT... The machine's environment is `settings`.
settings=()
expect() {
  local status=0
  env -i PATH="$work/path" HOME="$work/home" LD_LIBRARY_PATH="$work/driver" KILN_VULKAN_VALIDATE=1 "${settings[@]}" \
    TORCHINDUCTOR_CACHE_DIR="${XDG_CACHE_HOME:-$HOME/.cache}/kiln/inductor-rehearsal" "$bundle/run" "${@:3}" >log 2>&1 ||
    status=$?
  cat log
  ((status == $1)) || fail "the exit status is $status, not $1"
  grep -Eq "$2" log || fail "nothing matches $2"
}

# Each back end must do without the other's driver.
for backend in cuda vulkan; do
  if [[ $backend == cuda ]]; then settings=(VK_ICD_FILENAMES=/none); else settings=(CUDA_VISIBLE_DEVICES=); fi
  expect 0 "^$backend: (simulated GPU|llvmpipe)" --seconds 6000 -o results.json
  for kind in value op graph export python size random bench; do
    grep -Eq "^$kind +[1-9][0-9]* +0 +0 +0$" log || fail "not every $kind case has passed"
  done
  grep -Eq '^\| matmul, .*, bf16( \| [0-9.e-]+){3} \| ' log || fail "the table lacks a time"
  grep -q '"run_ms"' results.json || fail "the times are not kept"
done

settings=()
expect 0 "^bench +1 " bench-matmul_33x24x40_f16
(($(grep -c '^| matmul' log) == 2)) || fail "the back ends do not run together"
expect 0 "Kiln is tuned" --backend cuda --tune tuning.json bench-matmul_33x24x40_f32
grep -q '"problem": "matmul f32' tuning.json || fail "the tuning is not kept"
expect 0 "simulated GPU \(sm_75" --backend cuda --device 1 value-device
expect 2 "no case has such a name" no_such_case
expect 1 "cases were not run" --seconds 1 -o results.json
grep -q '"not run"' results.json || fail "what was not run is not kept"

settings=(CUDA_VISIBLE_DEVICES=)
expect 3 "cuda: absent" --backend cuda

# A failure, a crash and a wrong result are each reported, and the run goes on.
settings=()
rm "$bundle/source/tests/export/lookup.kir"
# shellcheck disable=SC2016 # The variable is that script's.
printf '#!/bin/sh\nkill -9 $PPID\n' >"$bundle/tests/backends_values_test"
sed -i 's/lambda x: x.sum(0), lambda/lambda x: x.mean(0), lambda/' "$bundle/python/bench/transformer.py"
expect 1 "^size +1 +1 +0 +0$" --backend cuda value-values export-clients size-sum size-gelu
grep -Eq "^export +0 +1 " log || fail "a test has read the checkout"
grep -Eq "^value +0 +1 " log || fail "a crash has passed"
