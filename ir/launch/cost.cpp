// The problem: count a kernel's arithmetic and traffic, when a run on the reference would take minutes.
//
// The method is Knuth's for the size of a tree. Follow one invocation, and in each loop only one trip, and
// let that stand for all; then take the mean of many such paths. Integers that depend on no memory are
// computed, so guards and triangular loops count as they should. A branch that data decides counts both ways.
//
// For example, under `for j in 0..i`, a path with i = 7 counts the body seven times, and the mean over i is n
// / 2.

#include "ir/launch/cost.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <utility>

#include "ir/core/checks.h"
#include "ir/core/tiles.h"
#include "ir/core/work.h"
#include "ir/eval/arithmetic.h"

namespace kiln::ir {

namespace {

class Sampler {
 public:
  Sampler(const Kernel& kernel, const std::array<std::uint32_t, 3>& groups, const Sizes& sizes)
      : kernel_(kernel), groups_(groups), sizes_(sizes) {}

  Cost run() && {
    const double all = 1.0 * kernel_.invocations() * groups_[0] * groups_[1] * groups_[2];
    const double paths = std::min(
        all,
        std::clamp(std::floor(1e5 / static_cast<double>(count_statements(kernel_.body) + 1)), 16.0, 4096.0));
    for (int path = 0; path < paths; ++path) {
      choose_invocation(paths == all ? path : std::floor((path + fraction()) * (all / paths)));
      follow(kernel_.body, all / paths);
    }
    return total();
  }

 private:
  using Maybe = std::optional<Scalar>;
  enum class Exit : std::uint8_t { none, trip, kernel };

  double fraction() { return static_cast<double>(random_() - 1) / std::minstd_rand::max(); }

  void choose_invocation(double number) {
    const auto digit = [&](std::uint32_t base) {
      const double rest = std::fmod(std::exchange(number, std::floor(number / base)), base);
      return static_cast<std::uint32_t>(rest);
    };
    index_ = static_cast<std::uint32_t>(std::fmod(number, kernel_.invocations()));
    for (std::size_t axis = 0; axis < 3; ++axis) local_[axis] = digit(kernel_.workgroup[axis]);
    for (std::size_t axis = 0; axis < 3; ++axis) group_[axis] = digit(groups_[axis]);
  }

  Maybe value(const Expr& expr, int depth = 0) {
    const std::size_t axis = expr->bits % 3;
    switch (expr->op) {
      case Op::constant: return as_constant(expr);
      case Op::ref:
        return expr->symbol->kind == SymbolKind::uniform ? sizes_.uniforms.at(expr->symbol.get())
                                                         : values_[expr->symbol.get()];
      case Op::global_id: return group_[axis] * kernel_.workgroup[axis] + local_[axis];
      case Op::local_id: return local_[axis];
      case Op::group_id: return group_[axis];
      case Op::num_groups: return groups_[axis];
      case Op::group_size: return kernel_.workgroup[axis];
      case Op::local_index: return index_;
      default: break;
    }
    if (touches_state(expr) || is_float(expr->type) || depth > limits::nesting) return std::nullopt;
    std::vector<Scalar> operands;
    for (const Expr& arg : expr->args) {
      const Maybe operand = value(arg, depth + 1);
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    }
    return compute(expr->op, expr->type, operands);
  }

  /// `weight` is how many executions this one stands for; infinity if that is not known.
  Exit follow(const Block& block, double weight) {
    for (const Stmt& stmt : block) {
      weights_[&stmt] += weight;
      Exit exit = Exit::none;
      switch (stmt.kind) {
        case StmtKind::let: values_[stmt.symbol.get()] = value(stmt.value()); break;
        case StmtKind::if_: exit = branch(stmt, weight); break;
        case StmtKind::for_:
          is_parallel(stmt) ? parallel_loop(ParallelLoop(stmt), weight) : loop(stmt, weight);
          break;
        case StmtKind::while_: follow(stmt.blocks[0], HUGE_VAL); break;
        case StmtKind::region: exit = follow(stmt.blocks[0], weight); break;
        case StmtKind::break_:
        case StmtKind::continue_: return Exit::trip;
        case StmtKind::return_: return Exit::kernel;
        default: break;
      }
      if (exit != Exit::none) return exit;
    }
    return Exit::none;
  }

  Exit branch(const Stmt& stmt, double weight) {
    bool is_sure = true;
    for (std::size_t i = 0; i < stmt.blocks.size(); ++i) {
      const Maybe taken = i < stmt.exprs.size() ? value(stmt.exprs[i]) : true;
      if (taken == Scalar(false)) continue;
      const Exit exit = follow(stmt.blocks[i], weight);
      if (taken) return is_sure ? exit : Exit::none;
      is_sure = false;
    }
    return Exit::none;
  }

  void loop(const Stmt& stmt, double weight) {
    const Maybe lo = value(stmt.exprs[0]), hi = value(stmt.exprs[1]), step = value(stmt.exprs[2]);
    Maybe& counter = values_[stmt.symbol.get()] = std::nullopt;
    if (!lo || !hi || !step) return void(follow(stmt.blocks[0], HUGE_VAL));
    const double trips = std::ceil((hi->to_double() - lo->to_double()) / std::max(1.0, step->to_double()));
    if (trips <= 0) return;
    counter = Scalar(lo->to_double() + std::floor(fraction() * trips) * step->to_double()).cast(lo->type());
    follow(stmt.blocks[0], weight * trips);
  }

  void parallel_loop(const ParallelLoop& loop, double weight) {
    values_[loop.row.get()] = static_cast<std::uint32_t>(fraction() * loop.rows);
    values_[loop.column.get()] = static_cast<std::uint32_t>(fraction() * loop.columns);
    follow(*loop.body, weight * loop.rows * loop.columns / kernel_.invocations());
  }

  /// For the whole workgroup.
  static double flops_on_tiles(const Expr& call) {
    const double elements = 1.0 * rows_of(call->args[0]) * columns_of(call->args[0]);
    if (call->op != Op::tile_product) return elements * flops_of(combiner_of_rows(call->op), call->type);
    return elements * columns_of(call->args[1]) * flops_of(Op::fma, call->type);
  }

  Cost total() {
    std::map<std::pair<const Symbol*, bool>, double> accesses;  // By array, and whether they write it.
    double flops = 0;
    walk(kernel_.body, [&](const Stmt& stmt) {
      const double weight = weights_[&stmt];
      int own = stmt.compound ? flops_of(*stmt.compound, stmt.symbol->type) : 0;
      walk_exprs(stmt, [&](const Expr& node) { own += flops_of(node->op, node->type); });
      if (own > 0) flops += own * weight;
      if (is_tile_operation(stmt)) flops += flops_on_tiles(stmt.value()) * weight / kernel_.invocations();
      walk_own_accesses(stmt, [&](const Symbol& array, AccessKind kind, Span) {
        if (array.root().kind == SymbolKind::buffer) accesses[{&array, kind != AccessKind::load}] += weight;
      });
    });
    const auto bytes_of = [&](const Symbol& array, double most) {
      return std::min(most, static_cast<double>(sizes_.arrays.at(&array).elements)) *
             static_cast<double>(size_of(array.type));
    };
    std::map<std::pair<const Symbol*, bool>, double> by_buffer;
    for (const auto& [key, count] : accesses)
      by_buffer[{&key.first->root(), key.second}] += bytes_of(*key.first, count);
    Cost cost{0, std::isfinite(flops) ? std::optional(flops) : std::nullopt};
    for (const auto& [key, bytes] : by_buffer) cost.bytes += std::min(bytes, bytes_of(*key.first, HUGE_VAL));
    return cost;
  }

  const Kernel& kernel_;
  std::array<std::uint32_t, 3> groups_;
  const Sizes& sizes_;
  std::array<std::uint32_t, 3> local_ = {}, group_ = {};
  std::uint32_t index_ = 0;
  std::minstd_rand random_;  // NOLINT(bugprone-random-generator-seed): estimates repeat
  std::unordered_map<const Symbol*, Maybe> values_;
  std::unordered_map<const Stmt*, double> weights_;
};

}  // namespace

Cost estimate_cost(const Module& module, std::size_t kernel, const Sizes& sizes) {
  return Sampler(module.kernels[kernel], sizes.groups[kernel], sizes).run();
}

}  // namespace kiln::ir
