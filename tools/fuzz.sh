#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

usage="usage: tools/fuzz.sh [--short] [kir|npy|safetensors|gguf|values ...] [-LIBFUZZER_OPTION=VALUE ...]

Fuzzes the parsers under ASan and UBSan: those named, or all, for ten minutes each.
The seeds come from the tests and the manual. What is learnt stays in build-address/fuzz/ for the next run.
--short starts from the seeds alone, and tries a fixed number of inputs from a fixed random seed."

short=false
names=()
options=()
for argument in "$@"; do
  case $argument in
    --short) short=true ;;
    kir | npy | safetensors | gguf | values) names+=("$argument") ;;
    -h | --help) echo "$usage" && exit ;;
    -[a-z]*=*) options+=("$argument") ;;
    *) printf 'kiln: error: unknown argument %s\n%s\n' "$argument" "$usage" >&2 && exit 2 ;;
  esac
done
((${#names[@]})) || names=(kir npy safetensors gguf values)
declare -A short_runs=([kir]=10000 [npy]=30000 [safetensors]=20000 [gguf]=20000 [values]=3000)

# matches PATTERN PATH...: each distinct match of a Perl pattern in these files, ended by a zero byte.
matches() { (cd "$kiln_root" && LC_ALL=C grep -rIohPz --exclude-dir=__pycache__ "$@") | LC_ALL=C sort -zu; }

# save_each PREFIX [BEFORE AFTER]: writes each zero-ended piece of the input to a numbered file.
save_each() {
  local piece count=0
  while IFS= read -r -d '' piece; do
    count=$((count + 1))
    printf '%s%s%s' "${2:-}" "$piece" "${3:-}" >"$1$count"
  done
}

seed_kir() {
  matches '(?s)program \w+ (\{(?:[^{}]++|(?1))*\})' tests docs | save_each "$1/program"
  matches '(?sm)^fn .*?^program \w+ (\{(?:[^{}]++|(?1))*\})' docs tools/bench/kernels tests/compat | save_each "$1/functions"
  # The tests of the parser and the validator give single statements, over these names.
  local start='program p { const tile = 4; param n: u32; param s: i32; param x: f32; param c: bool
buffer source: read f32[n]; buffer out: write f32[n] = 0; buffer m: scratch u32[n, 2] = 1
buffer h: write f16[] = 0; view window: f32[n] of source
kernel k workgroup(2) groups(1) {
'
  matches '\{"\K[^"\\]*@[^"\\]*' tests/ir/validate_test.cpp | tr -d @ | save_each "$1/line" "$start" $'\n}}'
}
seed_npy() { cp "$kiln_root"/tests/ir/data/*.np[yz] "$1"; }
seed_safetensors() { cp "$kiln_root"/tests/ir/data/*.safetensors "$1"; }
seed_gguf() { cp "$kiln_root"/tests/compat/tensors/*.gguf "$1"; }
seed_values() { matches '[ "]\K\w+=[^\s"]+' tests/tools docs | save_each "$1/word"; }

# dictionary NAME: the short strings in the parser's source, which are the words that it knows.
dictionary() {
  local -A sources=([kir]="ir/text ir/core/op.cpp ir/support/dtype.cpp" [npy]=ir/files/npy.cpp [gguf]=ir/files/gguf.cpp
    [safetensors]=ir/files/safetensors.cpp [values]="tools/cli/values.cpp ir/text/literal.cpp ir/support/dtype.cpp")
  local paths
  read -ra paths <<<"${sources[$1]}"
  matches '"[^\s"\\`]{1,24}"' "${paths[@]}" | tr '\0' '\n'
  printf '"%s"\n' 0 -1 255 65536 2147483648 4294967295 4294967296 9223372036854775807 18446744073709551615
}

fuzz() {
  local name=$1 folder=$kiln_build-address/fuzz/$1 limits=(-max_total_time=600)
  local corpus=$folder/corpus
  if $short; then
    limits=(-seed=1 "-runs=${short_runs[$name]}")
    corpus=$folder/short
  fi
  rm -rf "$folder"/{seeds,short,empty}
  mkdir -p "$folder"/{seeds,empty} "$corpus"
  "seed_$name" "$folder/seeds"
  dictionary "$name" >"$folder/dictionary"
  local fuzzer=$kiln_build-address/tests/fuzz/${name}_fuzzer
  say "fuzzing $name; the log is $folder/log"
  if ! (cd "$folder/empty" && "$fuzzer" -dict=../dictionary "-artifact_prefix=$folder/" -max_len=4096 -timeout=60 \
    -malloc_limit_mb=200 "${limits[@]}" "${options[@]}" "$corpus" ../seeds) </dev/null >"$folder/log" 2>&1; then
    tail -n 80 "$folder/log" >&2
    say "to see it again, run: $fuzzer FILE"
    exit 1
  fi
  say "$(grep -a '^Done' "$folder/log")"
}

need_sanitized address "${names[@]/%/_fuzzer}"
for name in "${names[@]}"; do fuzz "$name"; done
