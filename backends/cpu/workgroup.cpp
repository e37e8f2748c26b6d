#include "backends/cpu/workgroup.h"

#include <bit>
#include <numeric>

#include "backends/cpu/strip.h"

namespace kiln::cpu {

namespace {

using ir::Expr;
using ir::Op;
using ir::Stmt;
using ir::StmtKind;
using ir::Symbol;

using Part = std::span<const Stmt>;

/// The symbols that some statements mention, in order of first mention, and how often.
struct Mentions {
  std::vector<const Symbol*> order;
  std::unordered_map<const Symbol*, std::size_t> count;

  explicit Mentions(Part part) { add(part); }

 private:
  void add(Part part) {
    const auto note = [&](const ir::SymbolRef& symbol) {
      if (symbol && count[symbol.get()]++ == 0) order.push_back(symbol.get());
    };
    for (const Stmt& stmt : part) {
      note(stmt.symbol);
      walk_exprs(stmt, [&](const Expr& expr) { note(expr->symbol); });
      for (const ir::Block& block : stmt.blocks) add(block);
    }
  }
};

class Workgroup {
 public:
  explicit Workgroup(Frame& frame)
      : frame_(frame),
        b_(frame.b),
        ops_(frame.ops),
        layout_(frame.layout()),
        everywhere_(frame.kernel.body) {}

  void emit() { emit(frame_.kernel.body, std::nullopt); }

 private:
  /// Which invocations are inside a statement that synchronises, a byte each; nothing if all are. Those that
  /// skip it are no fault as long as the others reach no barrier in it.
  using Members = std::optional<Storage>;
  using StripBody = std::function<void(Strip&, const Strip::Mode&)>;

  /// A value that outlives its part: the root of each strip's Lanes.
  struct Kept {
    Storage storage;
    Lanes shape;
  };

  void emit(Part block, const Members& members) {
    std::size_t start = 0;
    for (std::size_t i = 0; i < block.size(); ++i) {
      if (!synchronizes(block[i])) continue;
      emit_part(block.subspan(start, i - start), members);
      emit_synchronizing(block[i], members);
      start = i + 1;
    }
    emit_part(block.subspan(start), members);
  }

  void emit_part(Part part, const Members& members) {
    if (part.empty()) return;
    const Mentions here(part);
    const auto outlives = [&](const Symbol* symbol) {
      return here.count.at(symbol) < everywhere_.count.at(symbol);
    };
    std::vector<const Symbol*> changed;
    for (const Stmt& stmt : part) {
      if (stmt.kind != StmtKind::let && stmt.kind != StmtKind::var) continue;
      if (!stmt.symbol->is_array() && outlives(stmt.symbol.get())) changed.push_back(stmt.symbol.get());
    }
    std::vector<const Symbol*> inherited;
    for (const Symbol* symbol : here.order) {
      if (symbol->kind == ir::SymbolKind::private_array && !frame_.arrays.contains(symbol)) {
        const std::uint64_t bytes = *symbol->constant_size() * size_of(symbol->type) * layout_.width;
        frame_.arrays[symbol] = frame_.allocate(bytes, outlives(symbol) ? layout_.strips() : 1);
      }
      if (!kept_.contains(symbol)) continue;
      inherited.push_back(symbol);
      if (symbol->kind == ir::SymbolKind::variable) changed.push_back(symbol);
    }
    // Each strip starts from the same value of a common variable, and leaves the same.
    std::unordered_map<const Symbol*, Lanes> before;
    for (const Symbol* symbol : changed) {
      if (kept_.contains(symbol) && is_common(*symbol)) before[symbol] = restore(*symbol, {});
    }
    const auto write = [&](Strip& strip, const Strip::Mode& mode) {
      for (const Symbol* symbol : inherited)
        strip.define(*symbol, before.contains(symbol) ? before.at(symbol) : restore(*symbol, strip.number()));
      if (changed.empty()) return strip.emit(part, mode);
      for (const Stmt& stmt : part) strip.emit(stmt, mode);
      for (const Symbol* symbol : changed) keep(*symbol, strip.value(*symbol), strip);
    };
    if (members || !is_common(part)) return each_strip(members, write);
    Strip first(frame_, b_.constant(0U));
    write(first, {});
  }

  /// Whether the whole workgroup has one value of it, which is then kept once.
  bool is_common(const Symbol& symbol) const {
    return !symbol.is_array() && !frame_.analysis.in_workgroup.varies(symbol) &&
           !frame_.analysis.in_strip.varies(symbol);
  }

  /// Whether it only computes such values, so that one strip can run it for all.
  bool is_common(Part part) const {
    return std::ranges::all_of(part, [&](const Stmt& stmt) {
      return stmt.kind == StmtKind::shared || (stmt.blocks.empty() && stmt.symbol && is_common(*stmt.symbol));
    });
  }

  void emit_synchronizing(const Stmt& stmt, const Members& members) {
    b_.locate(stmt.where);
    if (stmt.kind == StmtKind::barrier) return;
    if (stmt.kind == StmtKind::let) return reduce(stmt, members);
    if (stmt.kind == StmtKind::region) return emit(stmt.blocks[0], members);
    if (stmt.is_loop()) frame_.before_loop(stmt);
    if (!members && !frame_.analysis.in_workgroup.diverges(stmt)) return emit_in_step(stmt);
    if (stmt.kind == StmtKind::if_) return emit_divergent_branch(stmt, members);
    emit_divergent_loop(stmt, members);
  }

  /// Control that every invocation takes the same way.
  void emit_in_step(const Stmt& stmt) {
    const auto common = [&](const Expr& atom) {
      Strip first(frame_, b_.constant(0U));
      return ops_.scalar(value(atom, first));
    };
    if (stmt.kind == StmtKind::if_) {
      const auto arm = [&](std::size_t i) {
        emit(i < stmt.blocks.size() ? Part(stmt.blocks[i]) : Part(), std::nullopt);
      };
      return b_.if_(common(stmt.exprs[0]), [&] { arm(0); }, [&] { arm(1); });
    }
    const Expr stop = trailing_break(stmt.blocks[0]);
    const auto trip = [&] {
      frame_.before_trip(stmt);
      emit(body_of(stmt), std::nullopt);
      return stop ? common(stop) : b_.constant(false);
    };
    if (stmt.kind == StmtKind::while_) return b_.repeat([&] { return b_.bit_not(trip()); });
    const std::array range = {common(stmt.exprs[0]), common(stmt.exprs[1]), common(stmt.exprs[2])};
    b_.for_(range[0], range[1], range[2], is_signed(stmt.symbol->type), [&](Value counter) {
      frame_.common[stmt.symbol.get()] = LaneOps::uniform(stmt.symbol->type, counter);
      b_.name(counter, stmt.symbol->name);
      return trip();
    });
  }

  void emit_divergent_branch(const Stmt& stmt, const Members& members) {
    for (std::size_t arm = 0; arm < stmt.blocks.size(); ++arm) {
      const Storage chosen = frame_.allocate(layout_.width, layout_.strips());
      const Value any = choose_members(chosen, members, [&](Strip& strip) {
        const Lanes condition = value(stmt.exprs[0], strip);
        return arm == 0 ? condition : ops_.negate(condition);
      });
      b_.if_(any, [&] { emit(stmt.blocks[arm], chosen); });
    }
  }

  void emit_divergent_loop(const Stmt& stmt, const Members& members) {
    const bool counts = stmt.kind == StmtKind::for_;
    const auto bound = [&](std::size_t i, Strip& strip) { return value(stmt.exprs[i], strip); };
    const Storage running = frame_.allocate(layout_.width, layout_.strips());
    const Value any = choose_members(running, members, [&](Strip& strip) {
      return counts ? ops_.apply(Op::lt, bound(0, strip), bound(1, strip)) : ops_.constant(true);
    });
    const auto goes_on = [&](Strip& strip) {
      const Expr stop = trailing_break(stmt.blocks[0]);
      const Lanes stays = stop ? ops_.negate(value(stop, strip)) : ops_.constant(true);
      if (!counts) return stays;
      return ops_.apply(
          Op::bit_and, stays,
          has_next_trip(ops_, restore(*stmt.symbol, strip.number()), bound(1, strip), bound(2, strip)));
    };
    const DType type = counts ? stmt.symbol->type : u32;
    const Value trips = b_.stack(b_.type(type));
    b_.store(b_.zero(b_.type(type)), trips);
    b_.if_(any, [&] {
      b_.repeat([&] {
        const Value trip = b_.load(b_.type(type), trips);
        b_.store(b_.add(trip, 1), trips);
        if (counts) {
          each_strip(running, [&](Strip& strip, const Strip::Mode&) {
            const Lanes distance = ops_.apply(Op::mul, LaneOps::uniform(type, trip), bound(2, strip));
            keep(*stmt.symbol, ops_.apply(Op::add, bound(0, strip), distance), strip);
          });
        }
        frame_.before_trip(stmt);
        emit(body_of(stmt), running);
        return choose_members(running, running, goes_on);
      });
    });
  }

  /// Sets `chosen` to those of `members` for which a condition holds, and returns whether there are any.
  Value choose_members(const Storage& chosen, const Members& members,
                       const std::function<Lanes(Strip&)>& condition) {
    const Value found = b_.stack(b_.integer(1));
    b_.store(b_.constant(false), found);
    b_.times(layout_.strips(), [&](Value number) {
      Strip strip(frame_, number);
      const Value before = members ? mask_of(*members, number) : ops_.vector(strip.exists());
      const Value address = frame_.address(chosen, number);
      b_.store(b_.to_memory(before, boolean), address, 1);
      // A strip with no members has not written the values that the condition reads.
      b_.if_(ops_.any(before), [&] {
        const Value after = ops_.narrow(before, condition(strip));
        b_.store(b_.to_memory(after, boolean), address, 1);
        b_.store(b_.bit_or(b_.load(b_.integer(1), found), ops_.any(after)), found);
      });
    });
    return b_.load(b_.integer(1), found);
  }

  Value mask_of(const Storage& members, Value strip) {
    return b_.from_memory(b_.load(b_.vector(b_.integer(8), layout_.width), frame_.address(members, strip), 1),
                          boolean);
  }

  void each_strip(const Members& members, const StripBody& body) {
    b_.times(layout_.strips(), [&](Value number) {
      Strip strip(frame_, number);
      const auto run = [&](const Strip::Mode& mode) { body(strip, mode); };
      if (members) return strip.when(LaneOps::varying(boolean, mask_of(*members, number)), {}, run);
      if (layout_.has_partial_strips()) return strip.when(strip.exists(), {}, run);
      run({});
    });
  }

  /// `workgroup_sum`, `_min` or `_max`. The values are laid out by `local_index`, and each run is folded in
  /// halves.
  void reduce(const Stmt& let, const Members& members) {
    const Expr& collective = let.value();
    const bool whole = layout_.is_whole(collective);
    const unsigned run = whole ? layout_.invocations() : static_cast<unsigned>(collective->bits);
    const Type type = b_.type(collective->type);
    const auto size = static_cast<unsigned>(size_of(collective->type));
    // A partial strip spills into the next row, which is written after it.
    const Storage row = frame_.allocate(std::uint64_t{layout_.invocations() + layout_.width} * size);
    const auto at = [&](Value index) { return b_.offset(frame_.address(row), type, index); };
    b_.store(b_.zero(type), at(b_.constant(0U)));
    each_strip(members, [&](Strip& strip, const Strip::Mode&) {
      b_.store(ops_.vector(value(collective->args[0], strip)), at(strip.first_index()), size);
    });
    b_.times(layout_.invocations() / run, [&](Value number) {
      const Value start = at(b_.mul(number, run));
      const Value result = fold(collective, b_.load(b_.vector(type, run), start, size));
      b_.store(b_.splat(result, whole ? 0 : run), start, size);
    });
    each_strip(members, [&](Strip& strip, const Strip::Mode&) {
      const Value address = at(whole ? b_.constant(0U) : strip.first_index());
      keep(*let.symbol,
           {collective->type, !whole, b_.load(b_.vector(type, whole ? 0 : layout_.width), address, size)},
           strip);
    });
  }

  Value fold(const Expr& collective, Value values) {
    const Op op = collective->op == Op::workgroup_sum   ? Op::add
                  : collective->op == Op::workgroup_min ? Op::min
                                                        : Op::max;
    const DType type = collective->type;
    return is_float(type) && op != Op::add ? float_extreme(op, type, values) : fold(op, type, values);
  }

  // A float `min` or `max` is a chain of several instructions. Floats order as their bits do, once the
  // negative ones have all but the sign flipped, and whether there is a NaN is found on the side.
  Value float_extreme(Op op, DType type, Value values) {
    const DType word = type == f32 ? i32 : i64;
    const auto flipped = [&](Value bits) {
      const auto shifted = [&](Value x, DType as, std::int64_t by) {
        return b_.compute(Op::shr, as, as, {x, b_.number(x.getType(), by)});
      };
      const Value sign = shifted(bits, word, type == f32 ? 31 : 63);
      return b_.compute(Op::bit_xor, word, word, {bits, shifted(sign, type == f32 ? u32 : u64, 1)});
    };
    const Value bits = flipped(fold(op, word, flipped(b_.compute(Op::bitcast, word, type, {values}))));
    const Type flags = b_.integer(LlvmBuilder::lanes_of(values.getType()));
    const Value nans = b_.bitcast(b_.compute(Op::ne, boolean, type, {values, values}), flags);
    const Value spoiled =
        b_.select(b_.compare(Compare::ne, nans, b_.zero(flags)), b_.number(bits.getType(), -1), bits);
    return b_.compute(Op::bitcast, type, word, {spoiled});
  }

  Value fold(Op op, DType type, Value values) {
    for (unsigned count = LlvmBuilder::lanes_of(values.getType()); count > 1;) {
      const unsigned half = std::bit_ceil(count) / 2;
      std::vector<int> low(half);
      std::vector<int> high(half);
      std::vector<int> paired(half);
      for (unsigned i = 0; i < half; ++i) {
        const bool has_partner = i + half < count;
        low[i] = static_cast<int>(i);
        high[i] = static_cast<int>(has_partner ? i + half : i);
        paired[i] = static_cast<int>(has_partner ? i : i + half);
      }
      const Value first = b_.shuffle(values, values, low);
      const Value combined = b_.compute(op, type, type, {first, b_.shuffle(values, values, high)});
      values = b_.shuffle(combined, first, paired);
      count = half;
    }
    return b_.extract(values, b_.constant(0U));
  }

  Lanes value(const Expr& atom, Strip& strip) {
    return kept_.contains(atom->symbol.get()) ? restore(*atom->symbol, strip.number()) : strip.value(atom);
  }

  void keep(const Symbol& symbol, Lanes value, const Strip& strip) {
    b_.name(value.root, symbol.name);
    value.all = value.none = Value();
    if (!kept_.contains(&symbol)) {
      const std::uint64_t bytes = size_of(value.type) * (value.varying ? layout_.width : 1);
      kept_[&symbol] = {frame_.allocate(bytes, is_common(symbol) ? 1 : layout_.strips()), value};
    }
    if (!value.root) return;
    b_.store(b_.to_memory(value.root, value.type), frame_.address(kept_.at(&symbol).storage, strip.number()),
             alignment(value));
  }

  Lanes restore(const Symbol& symbol, Value strip) {
    const Kept& kept = kept_.at(&symbol);
    Lanes value = kept.shape;
    if (!value.root) return value;
    const Type type = b_.vector(b_.memory_type(value.type), value.varying ? layout_.width : 0);
    value.root =
        b_.from_memory(b_.load(type, frame_.address(kept.storage, strip), alignment(value)), value.type);
    return value;
  }

  static unsigned alignment(const Lanes& value) { return static_cast<unsigned>(size_of(value.type)); }

  static Part body_of(const Stmt& loop) {
    const ir::Block& body = loop.blocks[0];
    return Part(body).first(body.size() - (trailing_break(body) ? 1 : 0));
  }

  Frame& frame_;
  LlvmBuilder& b_;
  LaneOps& ops_;
  const Layout& layout_;
  Mentions everywhere_;
  std::unordered_map<const Symbol*, Kept> kept_;
};

}  // namespace

void emit_workgroup(Frame& frame) { Workgroup(frame).emit(); }

}  // namespace kiln::cpu
