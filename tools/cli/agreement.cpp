#include "tools/cli/agreement.h"

#include <algorithm>
#include <unordered_map>

#include <fmt/core.h>

#include "ir/core/tiles.h"
#include "ir/runtime/layout.h"
#include "tools/cli/text.h"

namespace kiln::cli {

namespace {

using ir::Op;

/// What a program does that a device may do differently.
struct Sensitivity {
  bool atomic_order = false;
  bool fma = false;
  bool division = false;
  bool subnormals = false;
  bool float_products = false;
  /// Of the largest result. A last bit that differs in a sum may change how it is rounded into a tile of
  /// halves.
  double of_largest_on_units = 1e-4;

  void note(Op op, DType operand) {
    if (!is_float(operand) || op == Op::bitcast || op == Op::select || op == Op::load) return;
    const bool is_math = ir::info(op).form == ir::Form::math;
    subnormals = true;
    float_products |= op == Op::tile_product;
    fma |= is_math || op == Op::fma || op == Op::tile_product;
    division |= is_math || op == Op::div || op == Op::sqrt;
  }
};

/// An integer atomic commutes with others of its kind, as long as nobody looks at the old value.
bool commutes(const ir::Stmt& stmt, const ir::Expr& atomic) {
  return stmt.kind == ir::StmtKind::evaluate && stmt.exprs[0].get() == atomic.get() &&
         !is_float(atomic->type) && atomic->op != Op::atomic_exchange &&
         atomic->op != Op::atomic_compare_exchange;
}

Sensitivity sensitivity_of(const ir::Module& module) {
  Sensitivity found;
  for (const ir::Kernel& kernel : module.kernels) {
    std::unordered_map<const ir::Symbol*, Op> atomic_on;
    ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
      if (ir::is_tile(stmt.symbol) && (stmt.symbol->type == f16 || stmt.symbol->type == bf16))
        found.of_largest_on_units =
            std::max(found.of_largest_on_units, stmt.symbol->type == f16 ? 0x1p-10 : 0x1p-7);
      if (stmt.compound) found.note(*stmt.compound, stmt.symbol->type);
      ir::walk_exprs(stmt, [&](const ir::Expr& expr) {
        if (!expr->args.empty()) found.note(expr->op, expr->args.front()->type);
        if (!ir::is_atomic(expr->op)) return;
        const Op first = atomic_on.emplace(&expr->symbol->root(), expr->op).first->second;
        found.atomic_order |= first != expr->op || !commutes(stmt, expr);
      });
    });
  }
  return found;
}

std::string describe(const Tolerance& tolerance) {
  if (tolerance.is_exact()) return "compared bit for bit";
  return fmt::format("compared within --rtol {} --atol {} --mtol {}", tolerance.rtol, tolerance.atol,
                     tolerance.of_largest);
}

std::optional<Difference> compare_one(const std::string& name, const Tensor& actual, const Tensor& expected,
                                      const Tolerance& tolerance) {
  return compare({{name, actual}}, {{name, expected}}, tolerance);
}

}  // namespace

std::vector<Option> tolerance_options() {
  return {
      {"--rtol", "X",
       "A float a agrees with an expected e if |a - e| <= atol + rtol * |e| + mtol * (the largest |e| of its "
       "tensor). Default: 1e-5; 1e-3 for f16, 1.6e-2 for bf16."},
      {"--atol", "X", "Default: 1e-5. Integers use only this. With all three 0, the bits must be the same."},
      {"--mtol", "X",
       "Default: 0; between back ends 1e-5, or more on matrix units, if no tolerance is given."}};
}

ToleranceFlags::ToleranceFlags(const CommandLine& line)
    : rtol(line.number("--rtol")), atol(line.number("--atol")), mtol(line.number("--mtol")) {}

Tolerance ToleranceFlags::for_type(DType type) const {
  const double default_rtol = type == bf16 ? 1.6e-2 : type == f16 ? 1e-3 : 1e-5;
  return {rtol.value_or(default_rtol), atol.value_or(1e-5), mtol.value_or(0)};
}

std::string reason_to_differ(const Program& program, const Numerics& numerics, bool on_units) {
  const Sensitivity uses = sensitivity_of(ir::module_of(program));
  if (uses.float_products && on_units) return "matrix units round in their own way, which --exact avoids";
  if (uses.atomic_order) return "the result may depend on the order of atomics";
  if (uses.fma && !numerics.fused_fma) return "the device does not fuse fma";
  if (uses.division && !numerics.exact_division) return "the device's division and square root are not exact";
  if (uses.subnormals && !numerics.keeps_subnormals) return "the device flushes subnormals";
  return "";
}

std::string hold_against_reference(const Device& device, const Program& program, const TensorMap& outputs,
                                   const TensorMap& reference, const ToleranceFlags& flags, bool exact) {
  const Sensitivity uses = sensitivity_of(ir::module_of(program));
  const bool on_units = uses.float_products && !exact && device.target().has(Target::Feature::matrix_units);
  const std::string reason = reason_to_differ(program, device.numerics(), on_units);
  bool same_bits = true;
  for (const auto& [name, tensor] : outputs) {
    if (!compare_one(name, tensor, reference[name], {})) continue;
    same_bits = false;
    Tolerance tolerance = reason.empty() ? Tolerance() : flags.for_type(tensor.dtype());
    // A sum that cancels keeps the rounding errors of its large terms.
    if (!reason.empty() && !flags.rtol && !flags.atol && !flags.mtol)
      tolerance.of_largest = on_units ? uses.of_largest_on_units : 1e-5;
    const std::optional<Difference> difference = compare_one(name, tensor, reference[name], tolerance);
    if (!difference) continue;
    throw Error(Diagnostic{
        .code = ErrorCode::mismatch,
        .message = fmt::format("{} differs from the reference: {}", device.name(), difference->message),
        .fix = reason.empty() ? "the same bits are promised here: please report this, with the program."
                              : "if such a difference is expected, raise --rtol, --atol or --mtol.",
        .context = describe(tolerance) + (reason.empty() ? "" : ", as " + reason)});
  }
  return same_bits ? "agrees bit for bit" : "agrees within tolerance (" + reason + ")";
}

Tensor Expectation::expected_for(const std::string& name, const Tensor& output) const {
  const Tensor expected = file_.read(name);
  if (expected.dtype() != output.dtype()) {
    throw Error(ErrorCode::type_mismatch,
                fmt::format("output `{}` is {}, but the file's is {}", name, name_of(output.dtype()),
                            name_of(expected.dtype())),
                ir::how_to_convert(output.dtype()), {path_});
  }
  // As for inputs, a buffer of rank 1 stands for an array of any shape.
  return output.rank() == 1 && expected.size() == output.size() ? expected.reshape(output.shape()) : expected;
}

std::string Expectation::hold(const TensorMap& outputs, const ToleranceFlags& flags) const {
  std::vector<std::string> compared;
  std::vector<std::string> missing;
  for (const auto& [name, tensor] : outputs) {
    (file_.contains(name) ? compared : missing).push_back(name);
    if (!file_.contains(name)) continue;
    const Tolerance tolerance = flags.for_type(tensor.dtype());
    if (const auto difference = compare_one(name, tensor, expected_for(name, tensor), tolerance)) {
      throw Error(
          Diagnostic{.code = ErrorCode::mismatch,
                     .message = fmt::format("a result differs from {}: {}", path_, difference->message),
                     .fix = "correct the program or the file, or raise --rtol, --atol or --mtol.",
                     .context = describe(tolerance)});
    }
  }
  if (compared.empty()) {
    throw Error(ErrorCode::invalid_argument, "the file has none of the outputs, so nothing can be compared",
                fmt::format("save the expected tensors under the outputs' names: {}.", join(missing)),
                {path_});
  }
  const std::string unchecked = missing.empty() ? "" : " (it lacks " + join(missing) + ")";
  return fmt::format("matches {} in {}{}", path_, join(compared), unchecked);
}

}  // namespace kiln::cli
