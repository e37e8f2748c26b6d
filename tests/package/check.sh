#!/usr/bin/env bash
# usage: check.sh installed BUILD_FOLDER NEIGHBOURS_PREFIX | from_source [PYTHON] | absent TOOLS_FOLDER
#
# Uses kiln as another project would, outside the checkout. The projects are those of docs/install.md.
# Only with KILN_FULL_TESTS does from_source compile kiln again, and `installed` make a bare Debian.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export KILN_CACHE_DIR=$work/cache
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

fail() { echo "FAILED: $*" && exit 1; }

# expect STATUS PATTERN COMMAND... CMake wraps its messages, so the lines are joined.
expect() {
  local status=0
  "${@:3}" >"$work/log" 2>&1 || status=$?
  ((status == $1)) && tr -s '\n ' ' ' <"$work/log" | grep -Ec -- "$2" >/dev/null && return
  cat "$work/log"
  fail "\`${*:3}\` gives status $status, and should give $1 and print /$2/"
}

quietly() { expect 0 . "$@"; }

# block PAGE LANGUAGE N: the Nth fenced block of that language.
block() {
  awk -v fence="\`\`\`$2" -v n="$3" '/^```/ { inside = $0 == fence && ++seen == n; next } inside' "$root/docs/$1"
}

# project FOLDER N: the manual's first example, with the Nth CMakeLists.txt of its page on installing.
project() {
  mkdir "$1"
  block install.md cmake "$2" >"$1/CMakeLists.txt"
  cp "$root/docs/examples/first_kernel.cpp" "$root"/tests/compat/clients/{core_ops.cpp,expect.h} "$1"
  cat >>"$1/CMakeLists.txt" <<'END'
add_executable(core_ops core_ops.cpp)
target_link_libraries(core_ops PRIVATE kiln::core)
enable_testing()
END
}

run_first_kernel() {
  quietly cmake --build "$1" --target first_kernel
  "$1/first_kernel" | diff - <(block first-kernel.md text 1) || fail "the example prints something else"
}

# stands_alone FILE [PATTERN]: it loads only the C and C++ libraries, and what matches.
stands_alone() {
  if ldd "$1" | grep -Ev "linux-vdso|ld-linux|lib(c|m|dl|pthread|gcc_s|stdc\+\+)\.so${2:+|$2}"; then
    fail "$1 needs those libraries"
  fi
}

run_core_client() {
  quietly cmake --build "$1" --target core_ops
  "$1/core_ops"
  stands_alone "$1/core_ops"
}

# has_backends TOOLS_FOLDER BACKEND...: those work, and the others say how to get them.
has_backends() {
  local tools=$1 backend add=(add 'lhs=[1,2]' 'rhs=[3]')
  local -A formats=([cpu]=asm [vulkan]=spirv-asm [cuda]=ptx)
  expect 0 '\[4.0, 5.0\] reference ok' "$tools/ir-eval" "${add[@]}" --backend all
  expect 0 '^program add' "$tools/ir-dump" "${add[@]}"
  expect 0 'add reference ok' "$tools/ir-ops" check add
  for backend in "${!formats[@]}"; do
    local evaluate=("$tools/ir-eval" "${add[@]}" --backend "$backend")
    local dump=("$tools/ir-dump" "${add[@]}" --emit "${formats[$backend]}")
    if [[ " ${*:2} " == *" $backend "* ]]; then
      quietly "${dump[@]}"
      [[ $backend == cuda ]] || expect 0 '\[4.0, 5.0\]' "${evaluate[@]}"
    else
      local message="built without the $backend back end Fix: .*KILN_BACKEND_${backend^^}=ON"
      expect 3 "$message" "${evaluate[@]}"
      expect 3 "$message" "${dump[@]}"
      expect 3 "$message" "$tools/ir-dump" "${add[@]}" --export "$backend" -o exported
    fi
  done
  stands_alone "$tools/ir-eval" libkiln.so
}

# finds PREFIX STATUS PATTERN ARGUMENTS [CMAKE_OPTION...]: configures a project that calls find_package(kiln ARGUMENTS).
finds() {
  mkdir -p finder
  printf 'cmake_minimum_required(VERSION 3.25)\nproject(finder CXX)\nfind_package(kiln %s)\n' "$4" \
    >finder/CMakeLists.txt
  expect "$2" "$3" cmake -G Ninja -S finder -B finder/build -U kiln_DIR -U 'CMAKE_DISABLE_*' \
    -DCMAKE_PREFIX_PATH="$1" "${@:5}"
}

# exports_at_build_time PREFIX: the project of docs/shipping.md.
exports_at_build_time() {
  cp -r "$root/docs/examples/shipping" 'my engine'
  quietly cmake -G Ninja -S 'my engine' -B 'my engine/build' -DCMAKE_PREFIX_PATH="$1"
  quietly cmake --build 'my engine/build'
  expect 0 '^5.5 1.5 $' 'my engine/build/engine'
  stands_alone 'my engine/build/engine'
  expect 0 'no work to do' cmake --build 'my engine/build'
  sed -i 's/f32 = 0.5/f32 = 2/' 'my engine/embed.kir'
  quietly cmake --build 'my engine/build'
  expect 0 '^22 6 $' 'my engine/build/engine'
  echo 'const gain = 2' >'my engine/the gain.kir'
  sed -i -e '1i import "the gain.kir"' -e 's/f32 = 2/f32 = gain/' 'my engine/embed.kir'
  quietly cmake --build 'my engine/build'
  expect 0 'no work to do' cmake --build 'my engine/build'
  echo 'const gain = 4' >'my engine/the gain.kir'
  quietly cmake --build 'my engine/build'
  expect 0 '^44 12 $' 'my engine/build/engine'
  echo 'kiln_add_kernel(engine embed.kir BACKEND metal)' >>'my engine/CMakeLists.txt'
  expect 1 'no back end .metal. Fix:' cmake 'my engine/build'
}

# beside_neighbours PREFIX NEIGHBOURS_PREFIX: a project that finds other versions of what kiln uses, or once used.
beside_neighbours() {
  mkdir guest
  cp "$root/tests/package/neighbours.cc" guest
  cat >guest/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.25)
project(guest CXX)
find_package(fmt 11 REQUIRED)
find_package(TBB 2022 REQUIRED)
find_package(kiln REQUIRED)
foreach(target kiln core)
  add_executable(with_${target} neighbours.cc)
  target_link_libraries(with_${target} PRIVATE kiln::${target} fmt::fmt TBB::tbb)
endforeach()
target_compile_definitions(with_kiln PRIVATE WITH_BACKENDS)
END
  quietly cmake -G Ninja -S guest -B guest/build -DCMAKE_PREFIX_PATH="$2;$1" -DCMAKE_EXE_LINKER_FLAGS="-L$2/lib -Wl,-rpath,$2/lib"
  quietly cmake --build guest/build
  local target
  for target in kiln core; do
    expect 0 '^0.5 1.5: program .p. has no param or buffer .b. $' guest/build/with_$target
  done
}

# on_bare_debian PREFIX: the three compilers, on a Debian 12 of only the essential packages.
on_bare_debian() {
  local as_root=() mirror
  ((EUID == 0)) || as_root=(sudo)
  # shellcheck disable=SC2016 # The variable is apt's.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
  quietly "${as_root[@]}" debootstrap --variant=minbase bookworm debian "$mirror"
  "${as_root[@]}" cp -r "$1" debian/kiln
  # The loader reads /proc to find $ORIGIN, and a chroot has none.
  local inside=("${as_root[@]}" chroot debian env LD_LIBRARY_PATH=/kiln/lib) add=(add 'lhs=[1,2]' 'rhs=[3]')
  expect 0 '\[4.0, 5.0\]' "${inside[@]}" /kiln/bin/ir-eval "${add[@]}" --backend cpu
  expect 0 'void main' "${inside[@]}" /kiln/bin/ir-dump "${add[@]}" --emit glsl
  expect 0 '\.entry' "${inside[@]}" /kiln/bin/ir-dump "${add[@]}" --emit ptx
  "${as_root[@]}" rm -r debian
}

installed() {
  local built=$1 prefix="$work/moved here" tool
  quietly cmake --install "$built" --prefix "$work/installed"
  quietly cpack --config "$built/CPackConfig.cmake" -B "$work/packed"
  tar -xzf packed/kiln-"$KILN_VERSION"-*.tar.gz
  mv kiln-"$KILN_VERSION"-* "$prefix"
  diff <(cd installed && find . | sort) <(cd "$prefix" && find . | sort) || fail "the archive has other files"
  if grep -rIlF -e "$root" -e "$built" -e "$work" installed; then fail "those files know where they come from"; fi
  if grep -rE '#include ("|<(fmt|llvm|mlir|vulkan|nlohmann)/)' installed/include; then
    fail "those headers are not installed"
  fi
  rm -r installed

  for tool in ir-eval ir-dump ir-ops; do
    expect 0 "^$tool \(kiln\) $KILN_VERSION $" "$prefix/bin/$tool" --version
  done
  has_backends "$prefix/bin" cpu vulkan cuda
  [[ ! -v KILN_FULL_TESTS ]] || on_bare_debian "$prefix"
  nm -D --defined-only --demangle "$prefix"/lib*/libkiln.so >symbols
  grep -q ' kiln::Device::open' symbols || fail "the library's symbols cannot be read"
  # nm cannot demangle the names that Clang gives constrained templates.
  if grep -E '\b(llvm|mlir|fmt|spvtools|spirv_cross)::' symbols || grep -vE ' (kiln::|_ZNK?4kiln)' symbols; then
    fail "the library exports those"
  fi
  beside_neighbours "$prefix" "$2"

  project user 1
  quietly cmake -G Ninja -S user -B user/build -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON
  run_first_kernel user/build
  run_core_client user/build

  exports_at_build_time "$prefix"

  finds "$prefix" 0 'Generating done' 'REQUIRED COMPONENTS core cpu vulkan cuda'
  finds "$prefix" 1 'no component .metal. Fix:' 'REQUIRED COMPONENTS metal'
  finds "$prefix" 1 'compatible with requested version' '999 REQUIRED'
}

builds_no_tests() {
  expect 0 'Total Tests: 0' ctest --test-dir "$1" -N
  if ninja -C "$1" -t inputs all | grep -E '/(tests|docs|tools)/'; then fail "the parent would build those"; fi
}

# with_pip PYTHON: from a git URL, by way of a wheel, into a new environment.
with_pip() {
  quietly "$1" -m pip wheel -w wheels "git+file://$work/kiln"
  "$1" -m venv environment
  quietly environment/bin/pip install --no-index wheels/kiln-"$KILN_VERSION"-*.whl
  expect 0 '^\(2,\) $' environment/bin/python -c "import kiln
print(kiln.Device('cpu').compile(kiln.op('neg', input='f32[n]'))(input=[1, 2])['out'].shape)"
  expect 0 '\[4.0, 5.0\]' environment/bin/ir-eval add 'lhs=[1,2]' 'rhs=[3]' --backend cpu
  expect 0 '\.entry' environment/bin/ir-dump add --fixture --emit ptx
  expect 2 'no op .nothing. Fix:' environment/bin/ir-ops show nothing
  quietly ls environment/lib/python*/site-packages/kiln/{py.typed,_native.pyi}
}

from_source() {
  mkdir kiln
  cp -r "$root"/{CMakeLists.txt,CMakePresets.json,pyproject.toml,LICENSE,README.md,ir,reference,passes,backends,ops,tools,tests,docs} kiln
  local git=(git -C kiln -c user.name=kiln -c user.email=kiln@localhost -c commit.gpgSign=false -c tag.gpgSign=false)
  quietly "${git[@]}" init --initial-branch=main
  "${git[@]}" add .
  quietly "${git[@]}" commit -m "The working tree"

  # A search for any of these would fail, as on a machine that lacks them.
  local package hidden=(-DKILN_VULKAN_INCLUDE_DIR=)
  for package in MLIR LLVM SPIRV-Tools-opt spirv_cross_core; do
    hidden+=("-DCMAKE_DISABLE_FIND_PACKAGE_$package=ON")
  done
  quietly cmake -S kiln --preset core "${hidden[@]}"
  quietly cmake kiln/build-core -DKILN_BUILD_{TESTS,EXAMPLES}=ON
  if ninja -C kiln/build-core -t commands all | grep -E '/llvm-[0-9]+/(include|lib)|LLVM|MLIR|SPIRV|-lkiln'; then
    fail "with no back end, those commands are left"
  fi
  hidden+=(-DCMAKE_DISABLE_FIND_PACKAGE_doctest=ON)

  project parent 3
  ln -s ../kiln parent/kiln
  expect 1 'needs the CMake package MLIR.* Fix: .*KILN_BUILD_BACKENDS=OFF' \
    cmake -G Ninja -S parent -B parent/build "${hidden[@]}"
  quietly cmake parent/build -DKILN_BUILD_BACKENDS=OFF
  builds_no_tests parent/build

  project fetcher 2
  cp "$root"/docs/examples/shipping/{embed.kir,main.c} fetcher
  printf '%s\n' 'enable_language(C)' 'add_executable(engine EXCLUDE_FROM_ALL main.c)' \
    'kiln_add_kernel(engine embed.kir)' >>fetcher/CMakeLists.txt
  local build=fetcher/build backend
  quietly cmake -G Ninja -S fetcher -B $build -DCMAKE_BUILD_TYPE=Release -DKILN_URL="file://$work/kiln"
  builds_no_tests $build
  expect 0 'tools/ir_dump.cpp' ninja -C $build -t inputs engine
  [[ -v KILN_FULL_TESTS ]] || return 0
  with_pip "$1"
  run_first_kernel $build
  quietly cmake --build $build --target engine
  expect 0 '^5.5 1.5 $' $build/engine

  for backend in cpu vulkan cuda; do
    quietly cmake $build -DKILN_BACKEND_{CPU,VULKAN,CUDA}=OFF "-DKILN_BACKEND_${backend^^}=ON"
    quietly cmake --build $build --target ir-eval ir-dump ir-ops
    has_backends $build/_deps/kiln-build/bin $backend
  done

  quietly cmake $build -DKILN_BACKEND_CUDA=OFF -DKILN_INSTALL=ON "${hidden[@]}"
  quietly cmake --build $build
  quietly cmake --install $build --prefix "$work/core"
  has_backends core/bin
  project user 1
  quietly cmake -G Ninja -S user -B user/build -DCMAKE_PREFIX_PATH="$work/core" "${hidden[@]}"
  run_core_client user/build
  finds "$work/core" 1 'built without the cpu back end Fix:' 'REQUIRED COMPONENTS cpu'
}

absent() { has_backends "$1"; }

"$@"
