// Loops that run one lane after another, as scalar code.
//
// Where lanes leave a loop at different times, a vector trip costs the same however few are left, and it pays
// for every lane's gathers. So the last few lanes finish by themselves. If there is too little arithmetic to
// make up for the gathers even in a full strip, as in a sparse product, they all do, from the start. No lane
// can tell, since there is no barrier in the loop.

#include <algorithm>
#include <cstdlib>
#include <set>

#include "backends/cpu/exponential.h"
#include "backends/cpu/strip.h"

namespace kiln::cpu {

using ir::Expr;
using ir::Op;
using ir::Stmt;
using ir::StmtKind;
using ir::Symbol;

namespace {

/// Estimates what a trip of a loop costs as vector code, before that is written.
class TripCost {
 public:
  using Values = std::function<Lanes(const Expr& atom)>;

  TripCost(const Frame& frame, const Stmt& loop, Values outer) : frame_(frame), outer_(std::move(outer)) {
    scan(loop, 1);
  }

  double gathers = 0;     ///< With scatters and atomics.
  double operations = 0;  ///< On values that differ between lanes.

 private:
  enum class Shape : std::uint8_t { uniform, consecutive, scattered };

  void scan(const Stmt& stmt, double weight) {
    constexpr double inner_trips = 4;
    const Symbol* symbol = stmt.symbol.get();
    if (stmt.kind == StmtKind::for_) {
      shapes_[symbol] =
          shape_of(stmt.exprs[2]) == Shape::uniform ? shape_of(stmt.exprs[0]) : Shape::scattered;
    } else if (stmt.kind == StmtKind::let) {
      note_run(*symbol);
      shapes_[symbol] = weigh(stmt.value(), in_runs_.contains(symbol) ? weight / 4 : weight);
    } else if (stmt.kind == StmtKind::evaluate) {
      weigh(stmt.value(), weight);
    } else if (stmt.kind == StmtKind::assign && symbol->is_array()) {
      if (shape_of(stmt.exprs[0]) == Shape::scattered) gathers += weight;
    }
    for (const ir::Block& block : stmt.blocks) {
      for (const Stmt& inner : block) scan(inner, inner.is_loop() ? weight * inner_trips : weight);
    }
  }

  void note_run(const Symbol& let) {
    if (const auto run = frame_.runs.find(&let); run != frame_.runs.end())
      in_runs_.insert(run->second.lets.begin(), run->second.lets.end());
  }

  Shape weigh(const Expr& expr, double weight) {
    if (expr->args.empty()) return shape_of(expr);
    Shape shape = Shape::uniform;
    for (const Expr& operand : expr->args) shape = std::max(shape, shape_of(operand));
    if (expr->symbol) {
      if (is_atomic(expr->op) || shape == Shape::scattered) gathers += weight;
      if (is_atomic(expr->op) || expr->symbol->kind == ir::SymbolKind::private_array)
        shape = Shape::scattered;
    }
    if (shape == Shape::uniform) return shape;
    const bool divides = expr->op == Op::div || expr->op == Op::rem || expr->op == Op::sqrt;
    operations += weight * (is_exponential(expr->op) ? exponential_operations : divides ? 6 : 1);
    const bool is_linear = expr->op == Op::add || expr->op == Op::sub || expr->op == Op::cast;
    return is_linear ? shape : Shape::scattered;
  }

  Shape shape_of(const Expr& atom) {
    const Symbol* symbol = atom->symbol.get();
    if (atom->op == Op::constant) return Shape::uniform;
    if (symbol != nullptr && symbol->kind == ir::SymbolKind::variable)
      return frame_.analysis.in_strip.varies(*symbol) ? Shape::scattered : Shape::uniform;
    if (const auto found = shapes_.find(symbol); found != shapes_.end()) return found->second;
    const Lanes value = outer_(atom);
    if (value.is_uniform()) return Shape::uniform;
    return value.varying || std::abs(value.stride) > 1 ? Shape::scattered : Shape::consecutive;
  }

  const Frame& frame_;
  Values outer_;
  std::unordered_map<const Symbol*, Shape> shapes_;
  std::unordered_set<const Symbol*> in_runs_;
};

/// What a loop's body takes from outside, but for arrays and constants.
struct Inputs {
  std::vector<Expr> atoms;  ///< With the `ref` of each variable that it uses.
  std::unordered_set<const Symbol*> assigned;

  explicit Inputs(const Stmt& loop) {
    seen_.insert(loop.symbol.get());
    walk(loop.blocks[0], [&](const Stmt& stmt) { add(stmt); });
  }

 private:
  void add(const Stmt& stmt) {
    walk_exprs(stmt, [&](const Expr& expr) {
      const bool is_id = ir::info(expr->op).form == ir::Form::id;
      if (is_id ? ids_.emplace(expr->op, expr->bits).second
                : expr->op == Op::ref && seen_.insert(expr->symbol.get()).second)
        atoms.push_back(expr);
    });
    if (!stmt.symbol || stmt.symbol->is_array()) return;
    if (seen_.insert(stmt.symbol.get()).second && !stmt.declares()) atoms.push_back(ir::ref(stmt.symbol));
    if (stmt.kind == StmtKind::assign) assigned.insert(stmt.symbol.get());
  }

  std::unordered_set<const Symbol*> seen_;
  std::set<std::pair<Op, std::uint64_t>> ids_;
};

/// A value whose lanes can be reached one at a time. A varying one is copied to memory for that.
class Staged {
 public:
  Staged(LaneOps& ops, const Lanes& value) : ops_(ops), b_(ops.builder()), value_(value) {
    if (!value.varying) return;
    area_ = b_.stack(vector_type());
    b_.store(b_.to_memory(value.root, value.type), area_);
  }

  Lanes get(Value lane) const {
    const DType type = value_.type;
    if (value_.is_uniform()) return value_;
    if (value_.varying)
      return LaneOps::uniform(type, b_.from_memory(b_.load(b_.memory_type(type), at(lane)), type));
    return LaneOps::uniform(
        type, b_.add(ops_.scalar(value_), b_.mul(b_.resize(lane, b_.type(type)), value_.stride)));
  }
  // These two are for a varying value.
  void set(Value lane, Value scalar) const { b_.store(b_.to_memory(scalar, value_.type), at(lane)); }
  Value whole() const { return b_.from_memory(b_.load(vector_type(), area_), value_.type); }

 private:
  Type vector_type() const { return b_.vector(b_.memory_type(value_.type), ops_.width()); }
  Value at(Value lane) const { return b_.offset(area_, b_.memory_type(value_.type), lane); }

  LaneOps& ops_;
  LlvmBuilder& b_;
  Lanes value_;
  Value area_;
};

}  // namespace

Strip::Strip(Frame& frame, Value number, Value lane)
    : frame_(frame),
      b_(frame.b),
      ops_(frame.scalar_ops),
      memory_(frame.scalar_memory),
      number_(number),
      lane_(lane) {}

unsigned Strip::scalar_lanes(const Stmt& loop, const Mode& mode) {
  // Affine bounds give all lanes nearly the same trips.
  if (!trailing_break(loop.blocks[0]) && std::ranges::none_of(values(loop.exprs), &Lanes::varying)) return 0;
  const TripCost cost(frame_, loop, [&](const Expr& atom) { return value(atom); });
  // Cycles for one lane, as measured on Zen 3.
  const double in_vector = 2 * cost.gathers + 0.4 * cost.operations / memory_.unit().lanes;
  const double in_scalar = 2.5 + 0.3 * cost.operations;
  // With bounds that are only computed, as a clamped window's are, a full strip's gathers are often
  // consecutive.
  if (in_vector >= in_scalar && frame_.ends_by_data(loop)) return ops_.width();
  const auto lanes =
      static_cast<unsigned>(std::min(ops_.width() * in_vector / in_scalar, ops_.width() - 1.0));
  return lanes >= 2 && !mode.cold && frame_.may_copy({&loop, 1}) ? lanes : 0;
}

// With a counter of 64 bits, which cannot wrap, neither the test nor an address needs further instructions.
void Strip::scalar_for(const std::vector<Lanes>& range, const std::function<Value(Value)>& body) {
  const DType type = range[0].type;
  const Type wide = b_.integer(64);
  const auto bound = [&](std::size_t i) { return b_.resize(ops_.scalar(range[i]), wide, is_signed(type)); };
  const Value next = b_.stack(wide);
  b_.store(bound(0), next);
  const auto has_trip = [&] { return b_.compare(Compare::slt, b_.load(wide, next), bound(1)); };
  b_.if_(has_trip(), [&] {
    b_.repeat([&] {
      const Value counter = b_.load(wide, next);
      if (!is_signed(type))
        b_.intrinsic("llvm.assume", {},
                     {b_.compare(Compare::ult, counter, b_.number(wide, std::int64_t{1} << 32))});
      const Value stop = body(b_.resize(counter, b_.type(type)));
      b_.store(b_.add(counter, bound(2)), next);
      return stop ? b_.bit_and(has_trip(), b_.bit_not(stop)) : has_trip();
    });
  });
}

void Strip::lane_by_lane(const Stmt& loop, std::vector<Lanes> range, const Mode& mode) {
  const Inputs inputs(loop);
  std::vector<Staged> bounds, atoms;
  bounds.reserve(range.size());
  atoms.reserve(inputs.atoms.size());
  for (const Lanes& bound : range) bounds.emplace_back(ops_, bound);
  for (const Expr& atom : inputs.atoms) atoms.emplace_back(ops_, value(atom));
  const auto each_result = [&](const std::function<void(const Symbol&, const Staged&)>& visit) {
    for (std::size_t i = 0; i < atoms.size(); ++i) {
      const Symbol* symbol = inputs.atoms[i]->symbol.get();
      if (inputs.assigned.contains(symbol)) visit(*symbol, atoms[i]);
    }
  };

  // Each lane's bounds are loaded a turn early, so they are there when the branch that ends a loop has been
  // mispredicted.
  std::vector<Value> next(range.size());
  for (std::size_t i = 0; i < range.size(); ++i) {
    if (mode.mask || !range[i].varying) continue;
    next[i] = b_.stack(b_.type(range[i].type));
    b_.store(bounds[i].get(b_.constant(0U)).root, next[i]);
  }

  memory_.each_lane(mode.mask, [&](Value lane) {
    Strip one(frame_, number_, lane);
    for (std::size_t i = 0; i < atoms.size(); ++i) {
      const Expr& atom = inputs.atoms[i];
      if (atom->symbol) {
        one.define(*atom->symbol, atoms[i].get(lane));
      } else {
        one.ids_[{atom->op, atom->bits}] = atoms[i].get(lane);
      }
    }
    for (std::size_t i = 0; i < range.size(); ++i) {
      const DType type = range[i].type;
      range[i] = next[i] ? LaneOps::uniform(type, b_.load(b_.type(type), next[i])) : bounds[i].get(lane);
      if (next[i])
        b_.store(bounds[i].get(b_.bit_and(b_.add(lane, 1), b_.constant(ops_.width() - 1))).root, next[i]);
    }
    one.uniform_loop(loop, range, {{{}, mode.cold}});
    each_result(
        [&](const Symbol& variable, const Staged& staged) { staged.set(lane, one.value(variable).root); });
  });
  each_result([&](const Symbol& variable, const Staged& staged) {
    b_.store(staged.whole(), variables_.at(&variable).address);
  });
}

}  // namespace kiln::cpu
