#include "backends/ptx/warpgroups.h"

#include <fmt/ranges.h>

#include "ir/core/tiles.h"

namespace kiln::ptx {

using mlir::Value;

// It is one piece of assembly, since ptxas runs the steps one by one if anything between them moves a sum.
RunningProduct::RunningProduct(codegen::LlvmBuilder& out, std::span<const ir::Stmt> stmts, Value array,
                               const std::function<Value(const ir::Expr&)>& evaluate)
    : out_(out), symbol_(stmts[0].value()->symbol.get()), array_(array), sums_(*symbol_->constant_size()) {
  for (std::size_t i = 0; i < sums_.size(); ++i) sums_[i] = out_.load(out_.type(f32), element(i));
  std::vector<Value> others;
  const auto operand = [&](const ir::Expr& atom) {
    others.push_back(evaluate(atom));
    return fmt::format("${}", 2 * sums_.size() + others.size() - 1);
  };
  std::string text = "wgmma.fence.sync.aligned;\n";
  for (const ir::Stmt& stmt : stmts) {
    if (!is_warpgroup_step(stmt) || stmt.value()->symbol.get() != symbol_) break;
    ++steps_;
    const std::vector<ir::Expr>& args = stmt.value()->args;
    const auto step = ir::WarpgroupStep::of(stmt.value());
    // The unit takes a pair from each of the two rows in turn.
    std::vector<std::string> sums, left;
    for (std::uint64_t i = 0; i < step.columns / 2; ++i)
      sums.push_back(fmt::format("${}", args[0]->bits + i / 2 % 2 * (step.columns / 4) + i / 4 * 2 + i % 2));
    const bool is_held = args[2]->type == u32;
    for (const ir::Expr& word : std::span(args).subspan(2, is_held ? 4 : 1)) left.push_back(operand(word));
    text +=
        fmt::format("\twgmma.mma_async.sync.aligned.m64n{}k16.f32.{}.{} {{{}}}, {}, {}, 1, 1, 1, {}{:d};\n",
                    step.columns, name_of(step.type), name_of(step.type), fmt::join(sums, ", "),
                    is_held ? fmt::format("{{{}}}", fmt::join(left, ", ")) : left[0], operand(args[1]),
                    is_held ? "" : fmt::format("{:d}, ", step.transposes_left), step.transposes_right);
  }
  sums_ = update(text, others);
  // Unlike assembly, an intrinsic keeps LLVM from copying the block into branches that threads take apart.
  out_.intrinsic("llvm.nvvm.wgmma.commit_group.sync.aligned", {}, {});
}

bool RunningProduct::meets(const ir::Stmt& stmt) const {
  bool found = ir::synchronizes(stmt) || stmt.symbol.get() == symbol_;
  ir::walk_exprs(stmt, [&](const ir::Expr& node) { found = found || node->symbol.get() == symbol_; });
  for (const ir::Block& block : stmt.blocks) {
    for (const ir::Stmt& nested : block) found = found || meets(nested);
  }
  return found;
}

void RunningProduct::wait() const {
  out_.intrinsic("llvm.nvvm.wgmma.wait_group.sync.aligned", {}, {out_.number(out_.integer(64), 0)});
  const std::vector<Value> sums = update("", {});  // No use of them moves above this.
  for (std::size_t i = 0; i < sums.size(); ++i) out_.store(sums[i], element(i));
}

Value RunningProduct::element(std::size_t index) const {
  return out_.offset(array_, out_.type(f32), static_cast<std::int64_t>(index));
}

std::vector<Value> RunningProduct::update(const std::string& text, const std::vector<Value>& others) const {
  // Without `&`, an operand that equals a sum's first value may be given that sum's register.
  std::string constraints;
  for (std::size_t i = 0; i < sums_.size(); ++i) constraints += "=&f,";
  for (std::size_t i = 0; i < sums_.size(); ++i) constraints += fmt::format("{},", i);
  for (const Value other : others) constraints += other.getType().isInteger(64) ? "l," : "r,";
  std::vector<Value> operands = sums_;
  operands.insert(operands.end(), others.begin(), others.end());
  return out_.assembly(text, constraints + "~{memory}", out_.type(f32), static_cast<unsigned>(sums_.size()),
                       operands, true);
}

}  // namespace kiln::ptx
