#!/usr/bin/env bash
# usage: tools/bench.sh [FILTER ...] [OPTION ...]    (--help lists the options)
#        tools/bench.sh cliffs [FILTER ...]          (the time to compile, by the size of a program)
#        tools/bench.sh gradients [FILTER ...]       (derived gradients, beside their forwards)
#        tools/bench.sh layers [FILTER ...]          (layers and networks, beside ONNX Runtime and OpenVINO)
#        tools/bench.sh llama [--format NAME]        (kiln-generate, beside llama.cpp)
#        tools/bench.sh pocl [FILTER ...]            (textbook GPU kernels, beside OpenCL on PoCL)
#
# Installs what is missing, builds, and times kiln beside PyTorch and JAX on every core that it may use.
# To choose the cores: taskset -c 0,1 tools/bench.sh
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

# conda-forge's PyTorch here is for the processor. KILN_PYTHON names a Python with nanobind, and with one for CUDA.
if [[ " $* " =~ \ --backend[\ =](cuda|vulkan)\  ]]; then
  [[ -v KILN_PYTHON ]] || need_python
  python=$(command -v "${KILN_PYTHON:-$kiln_python}") || stop "there is no $KILN_PYTHON" "correct KILN_PYTHON."
  need_build_packages
  configure "$kiln_build" -DPython_EXECUTABLE="$python"
  build "$kiln_build" kiln_python
  PYTHONPATH=$kiln_root/tools:$kiln_build/python exec "$python" -m bench.gpu "$@"
fi

# PoCL brings an LLVM of its own, so it is kept apart. Its Python is of the version that kiln's module is built for.
if [[ ${1-} == pocl ]]; then
  need_python
  need_conda "$kiln_cache/pocl" pocl-cpu=7.1 python=3.12 pyopencl numpy
  need_build_packages
  configure "$kiln_build" -DPython_EXECUTABLE="$kiln_python"
  build "$kiln_build" kiln_python
  POCL_CPU_MAX_CU_COUNT=$(nproc) POCL_CACHE_DIR=$kiln_cache/pocl/cache PYTHONPATH=$kiln_root/tools:$kiln_build/python \
    exec "$kiln_cache/pocl/bin/python" -m bench.pocl "${@:2}"
fi

if [[ ${1-} == cliffs ]]; then
  need_targets kiln-cliffs
  exec "$kiln_build/bin/kiln-cliffs" "${@:2}"
fi

if [[ ${1-} == layers ]]; then
  need_build_packages
  # OpenVINO works without its one dependency, which is for telemetry.
  need_pypi "$kiln_cache/engines" 'onnxruntime==1.32.*' 'openvino==2026.5.*' 'onnx==1.24.*' protobuf flatbuffers
  configure "$kiln_build" -DPython_EXECUTABLE="$kiln_python"
  build "$kiln_build" kiln_python kiln-graph-text
  PYTHONPATH=$kiln_root/tools:$kiln_build/python \
    exec "$kiln_cache/engines/bin/python" -m bench.engines "$kiln_build/bin/kiln-graph-text" "${@:2}"
fi

# PyPI has llama.cpp's source, with its converter, so it can be built for this processor.
if [[ ${1-} == llama ]]; then
  need_targets kiln-generate kiln_yardsticks
  need_python
  peer=$kiln_cache/llama_cpp_python-0.3.38
  if [[ ! -d $peer/needs ]]; then
    aside with_python pip download -q --no-deps --no-binary llama-cpp-python -d "$kiln_cache" "llama-cpp-python==${peer##*-}"
    tar -xf "$peer.tar.gz" -C "$kiln_cache"
    aside with_python pip install -q --target "$peer/needs" diskcache sentencepiece
  fi
  aside cmake -S "$peer/vendor/llama.cpp" -B "$peer/build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DLLAMA_BUILD_{TESTS,EXAMPLES,TOOLS,COMMON,SERVER,APP}=OFF --log-level=WARNING
  build "$peer/build" llama
  LLAMA_CPP_LIB_PATH=$peer/build/bin PYTHONPATH=$kiln_root/tools:$peer:$peer/needs \
    with_python python -m bench.llama "$kiln_build" "$peer" "${@:2}"
  exit
fi

need_targets ir-eval kiln_yardsticks
if [[ $* == *models* ]]; then need_targets kiln-generate kiln-train; fi
need_python

# The peers allocate their results. Memory that is never given back costs them no page faults, and
# only the main arena keeps all of its memory.
export MALLOC_TRIM_THRESHOLD_=$((16 << 30)) MALLOC_MMAP_THRESHOLD_=$((16 << 30)) MALLOC_ARENA_MAX=1
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE OMP_NUM_THREADS MKL_NUM_THREADS
export JAX_PLATFORMS=cpu TORCHINDUCTOR_CACHE_DIR=$kiln_cache/inductor
# conda-forge's PyTorch does not link its generated code to SLEEF, and torch.compile then gives up on SIMD.
export LD_PRELOAD=$kiln_cache/peers/lib/libsleef.so
# Each library reads its limit as it loads.
if [[ " $* " == *" --avx2 "* ]]; then
  export ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 ONEDNN_MAX_CPU_ISA=AVX2
  export XLA_FLAGS=--xla_cpu_max_isa=AVX2 TORCHINDUCTOR_CACHE_DIR=$kiln_cache/inductor-avx2
fi
if [[ ${1-} == gradients ]]; then
  configure "$kiln_build" -DPython_EXECUTABLE="$kiln_python"
  build "$kiln_build" kiln_python
  PYTHONPATH=$kiln_root/tools:$kiln_build/python with_python python -m bench.gradients "${@:2}"
  exit
fi
PYTHONPATH=$kiln_root/tools with_python python -m bench --build "$kiln_build" "$@"
