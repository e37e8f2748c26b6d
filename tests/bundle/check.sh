#!/usr/bin/env bash
# usage: check.sh BUILD_FOLDER
#
# Packs the GPU bundle, and runs it on lavapipe and the simulated CUDA driver: a small one, or with
# KILN_FULL_TESTS the whole.
set -euo pipefail
built=$1
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() { echo "FAILED: $*" && exit 1; }

# expect STATUS PATTERN ARGUMENT...
expect() {
  local status=0
  kiln-gpu/run "${@:3}" >log 2>&1 || status=$?
  cat log
  ((status == $1)) || fail "the exit status is $status, not $1"
  grep -Eq "$2" log || fail "nothing matches $2"
}

size=(--small)
[[ -v KILN_FULL_TESTS ]] && size=()
"$root/tools/bundle.sh" --built "$built" -o bundle.tar.gz "${size[@]}"
tar -xzf bundle.tar.gz

needed=$(ldd kiln-gpu/run | grep -Ev "linux-vdso|ld-linux|lib(c|m|dl|pthread|gcc_s|stdc\+\+)\.so|/kiln-gpu/lib/" || true)
[[ -z $needed ]] || fail "the runner needs $needed"

export LD_LIBRARY_PATH=$built/tests/simulator
unset CUDA_VISIBLE_DEVICES
for backend in cuda vulkan; do
  expect 0 "^$backend: .* code$" --backend $backend --seconds 3000 -o results.json
  for kind in value op bench random; do
    grep -Eq "^$kind +[1-9][0-9]* +0 +[0-9]+ +0$" log || fail "not every $kind case has run"
  done
  grep -q '"run_ms"' results.json || fail "no benchmark is timed"
done
expect 0 "simulated GPU \(sm_75.*sm_75 code" --backend cuda --device 1 op-

# A wrong result fails, and so does a missing fault; and neither those nor a lost context end the run.
cases=(kiln-gpu/cuda/*-op-*)
sed -i 's/^\(\s*st\.global\.\)/\/\/\1/' "${cases[0]}"/*.ptx
sed -i 's/"fault": ""/"fault": "assertion"/' kiln-gpu/cuda/*-random-1/case.json
sed -i 's/^\s*ret;/trap;/' kiln-gpu/cuda/*-random-2/*.ptx
expect 1 "^random +[1-9][0-9]* +2 " --backend cuda "$(basename "${cases[0]}")" random-{1,2,3}
grep -Eq "^op +0 +1 " log || fail "a kernel that stores nothing has passed"

CUDA_VISIBLE_DEVICES='' expect 3 "cuda: absent" --backend cuda
expect 2 "no case has such a name" no_such_case
