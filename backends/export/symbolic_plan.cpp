#include "backends/export/symbolic_plan.h"

#include <set>

#include <fmt/core.h>

#include "backends/export/abi.h"
#include "ir/core/operators.h"
#include "ir/launch/buffer_memory.h"
#include "passes/passes.h"

namespace kiln::exporting {

using namespace ir;

namespace {

class SymbolicPlanWriter {
 public:
  SymbolicPlanWriter(const Module& module, const Part& part, SymbolicPlan& symbolic)
      : part_(part), plan_(part.plan), symbolic_(symbolic), schedule_(module, part.plan) {}

  void run() {
    symbolic_.buffers = schedule_.buffers;
    symbolic_.scratch_bytes = schedule_.scratch_bytes + part_.workspace_bytes;
    for (const auto& [fill, dispatch, groups] : schedule_.steps)
      fill != nullptr ? add_fill(*fill) : add_dispatch(*dispatch, groups);
    lower();
  }

 private:
  void add_fill(const Fill& fill) {
    const std::uint64_t pattern = repeated_bits(fill.value);
    auto width = static_cast<std::uint32_t>(size_of(fill.value.type()));
    if (width == 8 && pattern >> 32 == (pattern & 0xffff'ffff)) width = 4;
    symbolic_.steps.push_back(
        {nullptr, symbolic_.buffers[fill.binding].bytes / width, {}, fill.binding, pattern, width});
  }

  /// It stops at the largest u64, which no run lives to see.
  static Expr product_of(const std::array<Expr, 3>& groups) {
    Expr product = groups[0] * groups[1] * groups[2];
    if (as_constant(groups[2]) == Scalar(std::uint64_t{1})) return product;
    return select((groups[0] * groups[1] > ~std::uint64_t{0} / groups[2]) & ne(groups[2], 0),
                  ~std::uint64_t{0}, product);
  }

  void add_dispatch(const Dispatch& dispatch, const std::array<Expr, 3>& groups) {
    const KernelPlan& kernel = plan_.kernels[dispatch.kernel];
    check_addressable(dispatch);

    std::vector<Expr> words(constant_bytes(kernel) / 4, constant(0U));
    for (std::size_t axis = 0; axis < 3; ++axis)
      words[offsetof(ConstantsHeader, groups) / 4 + axis] = cast(u32, groups[axis]);
    if (part_.streaming_bytes != 0) {
      Expr touched = constant(u64, 0);
      for (const std::uint32_t binding : dispatch.buffers)
        touched = touched + symbolic_.buffers[binding].bytes;
      words[offsetof(ConstantsHeader, streams) / 4] = cast(u32, touched >= part_.streaming_bytes);
    }
    for (std::size_t i = 0; i < kernel.uniforms.size(); ++i) {
      const std::size_t at = (sizeof(ConstantsHeader) + kernel.uniforms[i].offset) / 4;
      const Expr bits = bits_of(schedule_.sizing.formulas.add(dispatch.uniforms[i]));
      words[at] = cast(u32, bits);
      if (bits->type == u64) words[at + 1] = cast(u32, bits >> 32);
    }
    symbolic_.steps.push_back({&dispatch, product_of(groups), std::move(words)});
  }

  static Expr bits_of(const Expr& value) {
    const std::size_t bytes = size_of(value->type);
    if (value->type == boolean) return value;
    return bitcast(bytes == 1 ? u8 : bytes == 2 ? u16 : bytes == 4 ? u32 : u64, value);
  }

  void check_addressable(const Dispatch& dispatch) {
    const std::vector<std::uint64_t>& limits = part_.kernels[dispatch.kernel].max_bytes;
    for (std::size_t i = 0; i < limits.size(); ++i) {
      const Symbol& buffer = *plan_.buffers[dispatch.buffers[i]];
      if (limits[i] == ~std::uint64_t{0}) continue;
      const auto describe = [this, &buffer, limit = limits[i]](const std::vector<Scalar>*) -> Diagnostic {
        return {ErrorCode::unsupported,
                fmt::format("`{}` has more than the {} bytes that the code can address", buffer.name, limit),
                part_.backend == "cpu" ? "fix the params that give its size when you export."
                                       : "split it into smaller buffers."};
      };
      schedule_.sizing.check(
          {schedule_.buffers[dispatch.buffers[i]].bytes > limits[i], buffer.where, describe});
    }
  }

  /// Leaves only the checks that depend on the params.
  void lower() {
    Sizing& sizing = schedule_.sizing;
    std::vector<Expr*> roots = {&symbolic_.scratch_bytes};
    for (Sizing::Check& each : sizing.checks) roots.push_back(&each.fails);
    for (SymbolicPlan::Buffer& buffer : symbolic_.buffers)
      roots.insert(roots.end(), {&buffer.bytes, &buffer.offset});
    for (SymbolicPlan::Step& step : symbolic_.steps) {
      roots.push_back(&step.count);
      for (Expr& word : step.constants) roots.push_back(&word);
    }
    symbolic_.formulas = lower_formulas(sizing.module, roots);

    std::set<std::size_t> tested;
    for (const auto& [fails, where, describe] : sizing.checks) {
      if (as_constant(fails) == Scalar(false) || !tested.insert(symbolic_.formulas.position_of(fails)).second)
        continue;
      Diagnostic& diagnostic = symbolic_.messages.emplace_back(describe(nullptr));
      diagnostic.location = sizing.module.locate(where);
      if (fails->op == Op::constant) throw Error(diagnostic);
      symbolic_.checks.push_back({fails, static_cast<std::uint32_t>(symbolic_.messages.size())});
    }
  }

  const Part& part_;
  const Plan& plan_;
  SymbolicPlan& symbolic_;
  SymbolicSchedule schedule_;
};

}  // namespace

SymbolicPlan make_symbolic_plan(const Program& program, const std::map<std::string, Scalar>& fixed,
                                const Part& part) {
  const Module module = passes::fix_params(module_of(program), fixed);
  SymbolicPlan symbolic;
  symbolic.params = to_program(module).params();
  for (const auto& [name, value] : fixed)
    symbolic.fixed.emplace(name, *as_constant(module.find(name)->value));
  symbolic.messages = part.plan.faults;
  if (part.refusal) symbolic.messages.push_back(*part.refusal);
  SymbolicPlanWriter(module, part, symbolic).run();
  // Where the source lay must not show in what is shipped, nor change its bytes.
  for (Diagnostic& message : symbolic.messages)
    message.location.file.erase(0, message.location.file.rfind('/') + 1);
  return symbolic;
}

}  // namespace kiln::exporting
