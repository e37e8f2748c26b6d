# shellcheck shell=bash
# What run.sh, test.sh, bench.sh and .ci/run share: installing what is missing, and building.
# Nothing here reads standard input or writes to standard output, which belong to the tool being run.

kiln_root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
kiln_build=$kiln_root/build
kiln_cache=${XDG_CACHE_HOME:-$HOME/.cache}/kiln
# The Python that need_python installs, which the scripts build kiln's module for.
# shellcheck disable=SC2034
kiln_python=$kiln_cache/peers/bin/python

say() { printf 'kiln: %s\n' "$*" >&2; }

# stop PROBLEM FIX
stop() {
  printf 'kiln: error: %s\nFix: %s\n' "$1" "$2" >&2
  exit 3
}

have() { command -v "$1" >/dev/null; }

aside() { "$@" </dev/null >&2; }

# Debian 12 has LLVM 22 only in its security archive. The installer enables that, but debootstrap does not.
# add_security_archive [sudo]: fails, and changes nothing, unless it is missing and the mirror has it.
add_security_archive() {
  local list=/etc/apt/sources.list.d/bookworm-security.list mirror
  # shellcheck disable=SC2016 # The variable is apt's.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
  [[ -n $mirror && ! -e $list && -z $(apt-get indextargets 'Codename: bookworm-security') ]] || return 1
  say "adding Debian's security archive to apt's sources, in $list"
  echo "deb ${mirror%/}-security bookworm-security main" | "$@" tee "$list" >&2 &&
    aside "$@" apt-get update -q --error-on=any && return
  aside "$@" rm -f "$list"
  return 1
}

# need_debian PACKAGE...
need_debian() {
  if ! have apt-get; then
    say "there is no apt-get here, so these are taken to be installed under other names: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local install=(apt-get install -y -q --no-install-recommends -o DPkg::Lock::Timeout=600 "${missing[@]}")
  if ((EUID != 0)); then
    have sudo || stop "some packages are missing, and there is no sudo" "as root, run: ${install[*]}"
    as_root=(sudo)
  fi
  say "installing with apt: ${missing[*]}"
  aside "${as_root[@]}" apt-get update -q || say "apt-get update failed; trying with the lists as they are"
  "${install[@]}" --simulate </dev/null &>/dev/null || add_security_archive "${as_root[@]}" || true
  aside "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive "${install[@]}" ||
    stop "apt could not install: ${missing[*]}" \
      "on Debian 12 enable bookworm-security, which has LLVM 22; elsewhere add an apt source that has it."
}

# Debian has no micromamba, so the conda project's own client library fetches it.
fetch_micromamba() {
  local prefix=$1 client=$kiln_cache/rattler
  need_debian ca-certificates python3-venv
  say "installing micromamba into $prefix, with py-rattler from PyPI"
  aside python3 -m venv --clear "$client" &&
    aside "$client/bin/pip" install -q 'py-rattler==0.30.*' &&
    aside "$client/bin/python" "$kiln_root/tools/fetch_micromamba.py" "$prefix" &&
    rm -rf "$client"
}

need_micromamba() {
  local prefix=$kiln_cache/micromamba
  have micromamba && return
  [[ -x $prefix/bin/micromamba ]] || fetch_micromamba "$prefix" ||
    stop "micromamba is missing, and could not be fetched" "install micromamba, and put it on PATH."
  PATH=$PATH:$prefix/bin
}

# need_conda PREFIX SPEC...: an environment of conda-forge packages.
need_conda() {
  local prefix=$1 verb=create
  shift
  [[ -f $prefix/.kiln-specs && $(<"$prefix/.kiln-specs") == "$*" ]] && return
  need_micromamba
  say "installing from conda-forge into $prefix: $*"
  [[ -d $prefix/conda-meta ]] && verb=install
  aside micromamba "$verb" -y -q -r "${MAMBA_ROOT_PREFIX:-$kiln_cache/mamba}" -p "$prefix" \
    --override-channels -c conda-forge "$@" ||
    stop "micromamba could not install: $*" "check the network and the free space in $kiln_cache."
  printf '%s\n' "$*" >"$prefix/.kiln-specs"
}

need_build_packages() {
  need_debian g++ cmake ninja-build lld \
    libmlir-22-dev mlir-22-tools llvm-22-dev zlib1g-dev libzstd-dev \
    spirv-tools libspirv-cross-c-shared-dev libvulkan-dev mesa-vulkan-drivers \
    libfmt-dev nlohmann-json3-dev libcli11-dev libminizip-dev libicu-dev doctest-dev
}

# PyTorch and JAX to compare with, what builds the Python module, and the linters.
need_python() {
  need_conda "$kiln_cache/peers" python=3.12 pytorch-cpu=2.10 jax=0.10 'jaxlib=0.10=cpu*' numpy safetensors \
    huggingface_hub transformers scikit-learn matplotlib-base pillow mpmath gguf pytest ruff=0.16 mypy=1.20 \
    nanobind=2.12 pip
}

# ONNX brings its own protobuf, so it is kept apart from PyTorch.
need_onnx() { need_conda "$kiln_cache/onnx" python=3.12 onnx=1.21 safetensors pytest; }

# need_pypi PREFIX SPEC...: need_python's packages, and these from PyPI without their dependencies.
need_pypi() {
  local prefix=$1 specs=("${@:2}")
  [[ -f $prefix/.kiln-specs && $(<"$prefix/.kiln-specs") == "${specs[*]}" ]] && return
  need_python
  say "installing from PyPI into $prefix: ${specs[*]}"
  { aside "$kiln_python" -m venv --clear --system-site-packages --without-pip "$prefix" &&
    aside "$prefix/bin/python" -m pip install -q --no-deps "${specs[@]}"; } ||
    stop "pip could not install: ${specs[*]}" "check the network and the free space in $kiln_cache."
  printf '%s\n' "${specs[*]}" >"$prefix/.kiln-specs"
}

# Triton, and NVIDIA's CUTLASS for its headers. They are kept apart from PyTorch, which would use Triton if it saw it.
need_triton() { need_pypi "$kiln_cache/triton" 'triton==3.6.*' 'nvidia-cutlass==4.2.*'; }

# with_python COMMAND...: only that command gets them on PATH, where CMake would find their C++ libraries.
with_python() { PATH=$kiln_cache/peers/bin:$PATH "$@"; }

# configure FOLDER [CMAKE OPTION...]. A folder that is configured already keeps its generator.
configure() {
  local folder=$1
  shift
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} aside cmake -S "$kiln_root" -B "$folder" --log-level=WARNING "$@"
}

# build FOLDER TARGET... Two scripts that build at once take turns.
build() {
  local folder=$1
  shift
  aside flock "$folder" cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@"
}

# need_targets TARGET...: everything from a bare machine to these targets in build/.
need_targets() {
  need_build_packages
  [[ -f $kiln_build/build.ninja || -f $kiln_build/Makefile ]] || configure "$kiln_build"
  build "$kiln_build" "$@"
}

# need_sanitized address|thread TARGET...: these targets in build-address/ or build-thread/, with no back ends.
need_sanitized() {
  local folder=$kiln_build-$1
  need_debian clang-22 libclang-rt-22-dev cmake ninja-build lld libfmt-dev nlohmann-json3-dev doctest-dev
  configure "$folder" -DKILN_SANITIZE="$1" -DKILN_BUILD_BACKENDS=OFF -DKILN_BUILD_TOOLS=OFF \
    -DKILN_BUILD_TESTS=ON -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22
  build "$folder" "${@:2}"
}

# test_sanitized address|thread: the tests of ir/ and reference/, on fewer random programs since each is far slower.
# reference_random_test is left out: it tests their generator.
test_sanitized() {
  need_sanitized "$1" ir_tests reference_tests
  KILN_RANDOM_PROGRAMS=5 aside ctest --test-dir "$kiln_build-$1" -R '^(ir|reference)_' -E reference_random_test \
    --output-on-failure --no-tests=error --parallel "$(nproc)"
}
