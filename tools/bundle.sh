#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

usage="usage: tools/bundle.sh [-o FILE.tar.gz] [--random N] [--small] [--built FOLDER]

Packs kiln, its GPU tests and its benchmark, for a machine that has a driver, and Python 3.12 with PyTorch.
-o        The default is build/kiln-gpu.tar.gz.
--random  The number of random programs for each back end. The default is 500.
--small   Tiny sizes and few random programs, for a simulated device.
--built   Installs and builds nothing, and takes the programs from this build folder."

misuse() { printf 'kiln: error: %s\n%s\n' "$1" "$usage" >&2 && exit 2; }

archive=$kiln_build/kiln-gpu.tar.gz
built=
small=false
random=
while (($#)); do
  [[ $1 =~ ^(-o|--random|--built)$ && $# -lt 2 ]] && misuse "$1 needs a value"
  case $1 in
    -o) archive=$2 && shift ;;
    --random) random=$2 && shift ;;
    --small) small=true ;;
    --built) built=$(realpath -e "$2") && shift ;;
    -h | --help) echo "$usage" && exit ;;
    *) misuse "unknown argument $1" ;;
  esac
  shift
done
[[ -d $(dirname "$archive") || $archive == "$kiln_build"/* ]] || misuse "there is no folder for $archive"

[[ $random =~ ^(0|[1-9][0-9]{0,4})?$ ]] || misuse "--random takes a number from 0 to 99999"
if $small; then : "${random:=4}"; else : "${random:=500}"; fi

if [[ -z $built ]]; then
  built=$kiln_build
  need_build_packages
  need_debian libegl1
  need_python
  configure "$built" -DKILN_BUILD_TESTS=ON -DPython_EXECUTABLE="$kiln_python"
  build "$built" kiln_bundle
fi
list=$built/tests/bundle/device_tests.txt
[[ -f $list ]] || stop "$built has no Python module" "leave --built out, or build it with tools/test.sh."
mapfile -t tests <"$list"

work=$(mktemp -d)
trap 'rm -rf "$work" "$archive.part"' EXIT
bundle=$work/kiln-gpu
mkdir -p "$bundle"/{source,include/vulkan}

# The programs find the library by its place beside them, so the bundle is laid out as the build folder is.
(cd "$built" && cp -a --parents -t "$bundle" lib/libkiln.so* bin/ir-{eval,dump,ops} python/kiln "${tests[@]/#/tests/}")
find "$bundle" -type f \( -name '*.so*' -o -perm -u+x \) -exec strip {} +
cp -r "$kiln_root"/tools/{bench,bundle} "$bundle/python"
mv "$bundle/python/bundle/run" "$bundle"
(cd "$kiln_root" && cp -r --parents -t "$bundle/source" tests/{programs,python} tests/export/*.{c,h,kir} docs/{gpu,tiles}.md)
find "$bundle" -name __pycache__ -prune -exec rm -r {} +
cp "$kiln_root/LICENSE" "$bundle"
printf -v names '"%s",' "${tests[@]}"
echo "{\"tests\": [${names%,}], \"random\": $random, \"small\": $small}" >"$bundle/contents.json"

# For a machine that lacks them: Vulkan's headers and loader, and EGL's loader, which NVIDIA's Vulkan driver opens.
headers=$(sed -n 's/^KILN_VULKAN_INCLUDE_DIR:PATH=//p' "$built/CMakeCache.txt")
cp "$headers"/vulkan/{vulkan,vulkan_core,vk_platform}.h "$bundle/include/vulkan"
[[ ! -d $headers/vk_video ]] || cp -r "$headers/vk_video" "$bundle/include"
for name in libvulkan.so.1 libEGL.so.1 libGLdispatch.so.0; do
  file=$("${CC:-cc}" -print-file-name=$name)
  [[ -f $file ]] || stop "there is no $name" "install libvulkan1 and libegl1."
  install -D "$file" "$bundle/loaders/$name/$name"
done

mkdir -p "$(dirname "$archive")"
tar -C "$work" --sort=name --owner=0 --group=0 -czf "$archive.part" kiln-gpu
bytes=$(stat -c %s "$archive.part")
((bytes < 56 << 20)) || stop "the bundle has $((bytes >> 20)) MiB, and must stay under 56" "build it as a Release."
mv "$archive.part" "$archive"
say "wrote $archive, $((bytes >> 10)) KiB. Unpack it, and run kiln-gpu/run."
