#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

usage="usage: tools/bundle.sh [-o FILE.tar.gz] [--random N] [--small] [--built FOLDER]

Packs the GPU tests and benchmarks, compiled, for a machine that has only a driver.
-o        The default is build/kiln-gpu.tar.gz.
--random  The number of random programs for each back end. The default is 500.
--small   Only a few cases of each kind.
--built   Installs and builds nothing, and takes the programs from this build folder."

misuse() { printf 'kiln: error: %s\n%s\n' "$1" "$usage" >&2 && exit 2; }

archive=$kiln_build/kiln-gpu.tar.gz
built=
small=false
options=()
while (($#)); do
  [[ $1 =~ ^(-o|--random|--built)$ && $# -lt 2 ]] && misuse "$1 needs a value"
  case $1 in
    -o) archive=$2 && shift ;;
    --random) options+=("$1" "$2") && shift ;;
    --small) options+=("$1") && small=true ;;
    --built) built=$(realpath -e "$2") && shift ;;
    -h | --help) echo "$usage" && exit ;;
    *) misuse "unknown argument $1" ;;
  esac
  shift
done
[[ -d $(dirname "$archive") || $archive == "$kiln_build"/* ]] || misuse "there is no folder for $archive"

# The value cases come from the tests that hold every device against the reference.
recorders=()
for source in "$kiln_root"/tests/backends/*_test.cpp; do
  grep -q 'check_everywhere\|record_case' "$source" && recorders+=("backends_$(basename "$source" .cpp)")
done
$small && recorders=(backends_device_test)

if [[ -z $built ]]; then
  built=$kiln_build
  need_build_packages
  configure "$built" -DKILN_BUILD_TESTS=ON
  build "$built" kiln_bundle_run kiln_bundle_pack "${recorders[@]}"
fi

work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$work" "$archive.part"' EXIT
bundle=$work/kiln-gpu
mkdir -p "$bundle/lib"

for test in "${recorders[@]}"; do
  KILN_RECORD_CASES=$work/recorded KILN_TEST_DEVICE=cpu KILN_RANDOM_PROGRAMS=0 env -u KILN_FULL_TESTS \
    "$built/tests/$test" >"$work/log" 2>&1 || { cat "$work/log" >&2 && stop "$test fails" "make it pass first."; }
done

packers=()
for backend in cuda vulkan; do
  "$built/tests/kiln_bundle_pack" "$backend" "$work/recorded" "$bundle" "${options[@]}" &
  packers+=($!)
done
for packer in "${packers[@]}"; do wait "$packer"; done

# The C and C++ libraries are left to the other machine, whose driver needs its own.
strip -o "$bundle/run" "$built/tools/bundle/kiln_bundle_run"
ldd "$bundle/run" | awk '$1 ~ /^libfmt/ { print $3 }' | xargs -r cp -t "$bundle/lib"
cp "$kiln_root/LICENSE" "$bundle"

tar -C "$work" --sort=name --owner=0 --group=0 -czf "$archive.part" kiln-gpu
bytes=$(stat -c %s "$archive.part")
((bytes < 60 << 20)) || stop "the bundle has $((bytes >> 20)) MiB, and must stay under 60" "give a smaller --random."
mv "$archive.part" "$archive"
say "wrote $archive, $((bytes >> 10)) KiB. Unpack it, and run kiln-gpu/run."
