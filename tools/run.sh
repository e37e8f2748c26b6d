#!/usr/bin/env bash
# usage: tools/run.sh [ir-eval's arguments]
#
# Installs what is missing, builds ir-eval into build/ and runs it.
# Without arguments it shows one op on every back end.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

if (($#)); then
  need_targets ir-eval
  exec "$kiln_build/bin/ir-eval" "$@"
fi

# show TOOL ARGUMENT...
show() {
  printf '\n$ %s\n' "$*"
  "$kiln_build/bin/$1" "${@:2}"
}

need_targets ir-eval ir-dump
op=(ln_scale_backward 'input=[1,2,3,4]' 'scale=[0.5,2,1,0.1]' 'grad_out=[1,1,1,1]')
show ir-dump "${op[@]}" --emit ir
show ir-dump "${op[@]}" --emit ptx | awk 'NR <= 16; END { if (NR > 16) print "... and " NR - 16 " more lines" }'
show ir-eval "${op[@]}" --backend all
