"""Writes cases_tools.json: the tools' options for tuning, inspecting and gradients, and more of the ops'.

Every value is worked out here, and it never runs kiln. None stands for any value.
"""

import json
import math
from pathlib import Path

CASES = []


def case(command, rtol=0, **output):
    CASES.append({"command": command, "status": 0, "rtol": rtol, "output": output})


def gives(command, rtol=0, **data):
    case(command, rtol, outputs={name: {"data": values} for name, values in data.items()})


def anything(keys):
    return dict.fromkeys(keys.split())


def language():
    gives("ir-eval kir/functions.kir x=[1.5,4] --backend all --no-cache", y=[4.25, 29], total=[5.5])
    gives(
        "ir-dump kir/functions.kir --emit gradient --wrt x | ir-eval - x=[1.5,4] grad_y=[1,1] grad_total=10",
        grad_x=[17, 26],
    )
    x = list(range(-8, 8))
    rows = [[1 + 2 * a * b for b in x] for a in x]
    out = [sum(row) for row in rows] + [min(0, *row) for row in rows] + [max(row) for row in rows]
    gives(f"ir-eval kir/tiles.kir 'x={x}' --backend all --exact", out=out)
    gives(
        "ir-dump kir/names.kir | ir-eval - 0.weight=[1,2] /head/bias:0=10 --backend all",
        **{"out.y": [12, 11], "out_y": [7]},
    )
    gives("ir-eval neg input=tensors/small.gguf:plain.weight", out=[-float(i) for i in range(6)])


def inspecting():
    access = anything("kernel file line column array kind wasted") | {
        "sectors_per_request": 1,
        "active_lanes": 2 / 32,
        "requests": 1,
    }
    totals = {"buffer_bytes": 8 + 8 + 16, "sector_bytes": 3 * 32, "shared_bytes": 0, "flops": None}
    functions = "ir-eval kir/functions.kir x=[1.5,4]"
    case(f"{functions} --memory-report --joined --sample 1", accesses=[access] * 3, totals=totals)
    step = anything("ms share ops file line bytes flops") | {"count": 1}
    case(f"{functions} --profile --trace trace.json --line-info", steps=[step, step | {"kernel": "main"}])
    case(
        "ir-dump kir/functions.kir --export cpu -o . --depfile functions.d --line-info --exact --no-cache"
        " && grep -q imported.kir functions.d && ir-dump kir/functions.kir --emit report -o report.txt"
        " && ir-ops check neg --backend cpu --exact --no-cache >checked.txt && ir-ops --version",
        format_version=1,
    )


def tuning():
    program = "ir-eval kir/declarations.kir x=[[1,2,3],[4,5,6]] y=[[10,20,30],[40,50,60]] --backend cpu"
    tuned = anything("problem config ms untuned_ms tried candidates")
    case(f"{program} tile=[2,4] --tune tuned.json --tune-seconds 5", tuned=[tuned])
    gives(f"{program} --tuning tuned.json", y=[14, 25, 36, 44, 55, 66])


def ops():
    gives("ir-eval scatter input=[1,2,3] index=[2,-1,2] src=[7,8,9] axis=0 ignore_index=-1", out=[1, 2, 9])
    gives(
        "ir-eval scatter_backward input=[1,2,3] index=[2,2] src=[7,8] grad_out=[4,5,6]",
        grad_input=[4, 5, 0],
        grad_src=[0, 6],
    )
    gives("ir-eval update_slice input=[[1,2],[3,4]] src=[[8],[9]] start=[1,0] axis=1", out=[1, 8, 9, 4])
    weight = math.exp(2 * math.tanh(3 / 2))
    gives(
        "ir-eval attention q=[[1],[nan]] k=[[[[0]]],[[[3]]],[[[9]]]] v=[[[[0]]],[[[1]]],[[[9]]]]"
        " block_table=[2,1,0] key_length=3 query_length=1 causal=true window=2 softcap=2",
        1e-6,
        out=[weight / (weight + 1), 0],
    )
    gives(
        "ir-eval attention q=f16:[[0]] k=f16:[[0],[0],[0]] v=f16:[[1],[0],[0]] return_unrounded_out=true",
        1e-6,
        unrounded_out=[1 / 3],
    )
    for loss in ("bce_with_logits", "cross_entropy", "huber", "mse", "smooth_l1"):
        case(f"ir-ops show {loss}", defaults={"detach_target": True})
    gives("ir-eval mse_backward input=[3] target=[1] grad_out=1 detach_target=false", grad_target=[-4])


if __name__ == "__main__":
    language()
    inspecting()
    tuning()
    ops()
    Path(__file__).with_name("cases_tools.json").write_text(
        "[\n" + ",\n".join(map(json.dumps, CASES)) + "\n]\n"
    )
