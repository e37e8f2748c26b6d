"""Writes cases.json and tensors/ with Python's integers, NumPy and PyTorch. It never runs kiln.

Add to it, but change nothing that a release has had.
"""

import json
import math
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent
CASES = []


def plain(value):
    """A number as kiln's JSON has it: the shortest text that reads back to the same bits of its type."""
    if isinstance(value, np.floating | float):
        return float(str(value)) if np.isfinite(value) else str(value)
    return value.item() if isinstance(value, np.generic) else value


def tensor(dtype, values):
    array = values if isinstance(values, np.ndarray) else np.array(values, object)
    return {"dtype": dtype, "shape": list(array.shape), "data": [plain(value) for value in array.flat]}


def case(command, status=0, rtol=0, **output):
    CASES.append({"command": command, "status": status, "rtol": rtol, "output": output})


def program(name, values, outputs, rtol=0):
    words = [f"{key}={value}".replace(" ", "") for key, value in values.items()]
    case(" ".join([f"ir-eval kir/{name}.kir", *words, "--backend all"]), rtol=rtol, outputs=outputs)


def failure(command, status, code, **more):
    case(command, status, error={"code": code, **more})


def declarations():
    values = {"x": [[1, 2, 3], [4, 5, 6]], "y": [[10, 20, 30], [40, 50, 60]]}
    x, y = np.array(values["x"], float), np.array(values["y"], float)
    for more, dtype, gain in (
        ({}, "f32", 2),
        ({"F": "f64", "tile": 2, "gain": 3, "negate": "true"}, "f64", -3),
    ):
        outputs = {
            "y": tensor(dtype, y + x[-1]),
            "transposed": tensor(dtype, (x * gain + 0.5).T),
            "marks": tensor("i64", [-1, 2**40, -1]),
            "size": tensor("u32", 6),
        }
        program("declarations", values | more, outputs)


def statements():
    xs = [1, 6, 27, 7, 19]
    rows = []
    for i, x in enumerate(xs):
        value, trips = x, 0
        while value != 1:
            value, trips = value // 2 if value % 2 == 0 else 3 * value + 1, trips + 1
        rises = i + 1 < len(xs) and xs[i + 1] > x
        rows.append(
            [
                trips,
                sum(j for j in range(1, x + 1, 3) if j % 2),
                1 + x + x % 3,
                1 + (x >= 5) + (x >= 20),
                ((((x + 5) * 9 // 2 % 61) & 0x3D | 0x40) ^ 0x15) * 4,
                rises + 2 * (i == 0 or xs[i - 1] < x) + (4 * xs[i - 1] if i else 0),
            ]
        )
    program("statements", {"x": xs}, {"out": tensor("u32", rows)})


def ids():
    out = np.zeros((4, 2, 6, 6), int)
    for z, y, x in np.ndindex(4, 2, 6):
        local, group = x % 2 + 100 * (z % 2), x // 2 + 10 * y + 100 * (z // 2)
        out[z, y, x] = [local, group, 212, 223, x % 2 + 2 * (z % 2), x + 10 * y + 100 * z]
    program("ids", {}, {"out": tensor("u32", out)})


def comparisons(a, b):
    return [a == b, a != b, a < b, a <= b, a > b, a >= b]


def integers(dtype):
    bits = int(dtype[1:])
    low = -(2 ** (bits - 1)) if dtype[0] == "i" else 0

    def wrap(value):
        return (value - low) % 2**bits + low

    pairs = [(7, 2), (-7, 2), (6, -4), (5, 0), (0, 3), (9, 9), (2 ** (bits - 1), -1), (123456789, 987654321)]
    pairs = [(wrap(a), wrap(b)) for a, b in pairs]
    out, truth = [], []
    for a, b in pairs:
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0
        unsigned = a % 2**bits
        odd = b % 2 if b >= 0 else -(b % 2)
        row = [a + b, a - b, a * b, quotient, a - quotient * b if b else 0, -a, ~a]
        row += [a << b % bits, a >> b % bits, a & b, a | b, a ^ b, abs(a), -(-a // b) if b else 0]
        row += [unsigned.bit_count(), bits - unsigned.bit_length(), a * b >> bits]
        row += [min(a, b), max(a, b), min(max(a, 2), b), a | (b ^ (5 & (a << (1 + odd * 2) % bits)))]
        out.append([wrap(value) for value in row])
        p, q = a < b, a % 2 == 0
        truth.append([*comparisons(a, b), not p, p and q, p or q, p != q, p == q, p or q])
    lhs, rhs = map(list, zip(*pairs, strict=True))
    outputs = {"out": tensor(dtype, np.array(out, object).T), "truth": tensor("bool", np.array(truth).T)}
    program("integers", {"T": dtype, "lhs": lhs, "rhs": rhs}, outputs)


def floats(dtype, number):
    # Each product is exact, so a fused one is the same.
    lhs, rhs = [2.5, -3.5, 0.1, 1, math.inf, math.nan, -0.0], [3, 0.5, -2, 1, 2, 1, 0]
    a, b = np.array(lhs, number), np.array(rhs, number)
    with np.errstate(all="ignore"):
        out = [a + b, a - b, a * b, a / b, -a, np.sqrt(a), a * b + number(0.25)]
    out += [np.minimum(a, b), np.maximum(a, b), np.clip(a, -1, 2)]
    out[7][-1], out[8][-1] = -0.0, 0.0  # NumPy leaves the order of the zeros open.
    out += [function(a) for function in (np.abs, np.floor, np.ceil, np.trunc, np.rint)]
    truth = np.array([*comparisons(a, b), np.isnan(a)])
    outputs = {"out": tensor(dtype, np.array(out)), "truth": tensor("bool", truth)}
    program("floats", {"F": dtype, "lhs": lhs, "rhs": rhs}, outputs)

    xs = [0.125, 0.75, 2.5, 11]
    functions = [math.exp, math.exp2, math.expm1, math.log, math.log2, math.log1p, math.sin, math.cos]
    functions += [math.tanh, math.erf, lambda x: x**1.5, lambda x: x**-0.5]
    out = [[function(x) for x in xs] for function in functions]
    program("math", {"F": dtype, "x": xs}, {"out": tensor(dtype, out)}, 4 * float(np.finfo(number).eps))


def casts():
    xs = [0, 2.75, -2.75, 300.5, -40000, 1e20, math.nan]
    x = np.array(xs, np.float32)
    outputs = {"as_bool": tensor("bool", x != 0), "as_f64": tensor("f64", x.astype(float))}
    for dtype in ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"):
        limits = np.iinfo(f"{dtype[0]}{int(dtype[1:]) // 8}")
        whole = [0 if math.isnan(value) else min(max(int(value), limits.min), limits.max) for value in x]
        outputs[f"as_{dtype}"] = tensor(dtype, whole)
    outputs["wrapped"] = tensor("u8", [value % 256 for value in outputs["as_i32"]["data"]])
    outputs["as_f16"] = tensor("f16", torch.tensor(x).half().double().numpy())
    outputs["as_bf16"] = tensor("bf16", torch.tensor(x).bfloat16().double().numpy())
    outputs["bits"] = tensor("u32", x.view(np.uint32))
    outputs["top_half"] = tensor("u16", x.view(np.uint32) >> 16)
    program("casts", {"x": xs}, outputs)


def cooperation():
    xs = [3, -1, 4, 1, -5, 9, 2, 6, 15, 3, 5, 8, -9, 7, 19, 3]
    x = np.array(xs).reshape(2, 8)
    whole = [function(x, 1, keepdims=True) for function in (np.sum, np.min, np.max)]
    runs = x.reshape(2, 2, 4).sum(2).repeat(4, 1)
    columns = np.broadcast_arrays(x[:, ::-1], *whole, x.cumsum(1), np.roll(x, -3, 1), runs, 5, x)
    totals = [12 + sum(xs), min(12, *xs), max(12, *xs), 12 & np.bitwise_and.reduce(x | 4, None)]
    totals += [12 | np.bitwise_or.reduce(x & 0x33, None), 12 ^ np.bitwise_xor.reduce(x, None)]
    outputs = {
        "out": tensor("i32", np.stack(columns, -1).reshape(16, 9)),
        "totals": tensor("i32", totals),
        "weight": tensor("f32", float(sum(xs))),
        "slots": tensor("i32", [100 if value == 3 else value for value in xs]),
    }
    program("cooperation", {"x": xs}, outputs)


def text():
    values = [3.0 * 254, 0.1, 0.0, 0.25, -3.0, 1.5e3 + 1e-2, -math.inf, math.nan, 1.0, 2.0**40]
    program("text", {}, {"kernel": tensor("f64", values)})


def files():
    folder = HERE / "tensors"
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save(folder / "plain.npy", x)
    with (folder / "version3_fortran_big_endian.npy").open("wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(x.astype(">f4")), version=(3, 0))
    types = {
        "bool": torch.bool,
        "f16": torch.half,
        "bf16": torch.bfloat16,
        "f32": torch.float,
        "f64": torch.double,
    }
    for bits in (8, 16, 32, 64):
        types |= {f"i{bits}": getattr(torch, f"int{bits}"), f"u{bits}": getattr(torch, f"uint{bits}")}
    tensors = {name: torch.tensor(x).to(dtype) for name, dtype in types.items()}
    save_file(tensors, folder / "types.safetensors", metadata={"format": "pt"})
    save_file({"x": torch.tensor(x), "y": torch.tensor(x) + 0.25}, folder / "pair.safetensors")

    copy = "ir-eval kir/copy.kir "
    for name, values in tensors.items():
        case(
            f"{copy}T={name} x=tensors/types.safetensors:{name}", outputs={"y": tensor(name, values.tolist())}
        )
    for words in (
        "x=tensors/plain.npy --backend cpu --threads 1 --unchecked --fix all",
        "x=tensors/version3_fortran_big_endian.npy --backend vulkan --device 0",
        "--inputs tensors/pair.safetensors --expect tensors/pair.safetensors --rtol 0 --atol 0.25 --mtol 0",
    ):
        case(copy + words, outputs={"y": tensor("f32", x)})
    for path, value in (("out.safetensors", "out.safetensors:y"), ("out/", "out/y.npy"), ("y.npy", "y.npy")):
        case(f"{copy}x=tensors/plain.npy -o {path} >log && {copy}x={value}", outputs={"y": tensor("f32", x)})
    failure(copy + "--inputs tensors/pair.safetensors --expect tensors/pair.safetensors", 1, "mismatch")


def tools():
    faults = "ir-eval kir/faults.kir --max-steps 100 --trap-nan which="
    codes = ["out-of-bounds", "assertion", "uninitialized-read", "unwritten-output", "data-race"]
    codes += ["barrier-divergence", "step-limit", "non-finite"]
    for which, (code, line) in enumerate(zip(codes, [9, 10, 11, 4, 13, 14, 15, 16], strict=True)):
        failure(f"{faults}{which}", 1, code, file="kir/faults.kir", line=line)
    failure(f"{faults}8", 2, "requirement-failed")
    failure("ir-eval kir/copy.kir", 2, "missing-argument")
    failure("ir-eval kir/copy.kir x=[[1]] rows=2", 2, "shape-mismatch")
    failure("ir-eval kir/copy.kir x=no_such.npy", 2, "io")
    failure("ir-eval kir/copy.kir --no-such-option", 2, "usage")
    failure("ir-eval kir/copy.kir x=[[1]] --backend cuda", 3, "unavailable")
    failure("ir-dump no_such_op", 2, "unknown-name")
    failure("echo 'program {' | ir-eval -", 2, "syntax", line=1, column=9)

    outputs = {"out": tensor("f32", 0.5 * 0.5**2 + (3 - 0.5))}
    backends = [{"backend": "cpu", "status": "ok"}]
    command = "ir-eval smooth_l1 prediction=[0.5,3] target=[0,0] reduction=sum --backend cpu --target cuda"
    case(command, outputs=outputs, backends=backends, compile_ms=None, run_ms=None, format_version=1)
    case("ir-eval ln_scale --fixture --bench", runs=None, run_ms=None)
    case("ir-ops show smooth_l1", id="smooth_l1", defaults={"beta": 1, "reduction": "mean"}, format_version=1)
    case("ir-dump --version", version=None, format_version=1)


def main():
    declarations()
    statements()
    ids()
    for dtype in ("i32", "u32", "i64", "u64"):
        integers(dtype)
    floats("f32", np.float32)
    floats("f64", np.float64)
    casts()
    cooperation()
    text()
    files()
    tools()
    (HERE / "cases.json").write_text("[\n" + ",\n".join(map(json.dumps, CASES)) + "\n]\n")


if __name__ == "__main__":
    main()
