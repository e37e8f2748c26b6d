// Each tile becomes a private array of fragments, and each parallel loop an unrolled loop over one of those:
//
//   tile t: f32[32, 64] = 0                      var t: f32[4, 4] = 0
//   parallel for i in 0..32, j in 0..64 {   =>   unroll for r in 0..4 { unroll for c in 0..4 {
//     out[i, j] = t[i, j]                          out[top + r, lane + c * 16] = t[r, c]
//   }                                            } }
//
// Later passes make the array registers, and join neighbouring accesses.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/core/checks.h"
#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "ir/core/tiles.h"
#include "passes/legalize/tiles/cooperative.h"
#include "passes/legalize/tiles/product.h"
#include "passes/legalize/tiles/warpgroups.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;
using namespace tiles;

namespace {

/// How a kernel uses its tiles and shared arrays.
class Uses {
 public:
  explicit Uses(const Kernel& kernel) {
    scan(kernel.body, nullptr, false);
    for (const Stmt& stmt : kernel.body) {
      if (stmt.kind != StmtKind::shared) continue;
      const std::uint64_t elements = *stmt.symbol->constant_size();
      padded_bytes += elements * size_of(stmt.symbol->type);
      if (factors_.contains(stmt.symbol.get()))
        padded_bytes += elements / extent(*stmt.symbol, -1) * row_padding;
    }
  }

  Hint hint_for(const Symbol& array) const {
    return !factors_.contains(&array) ? Hint::none : reread_.contains(&array) ? Hint::padded : Hint::streamed;
  }

  bool needs_whole_rows = false;
  std::uint64_t padded_bytes = 0;  ///< Of shared memory.

 private:
  using Arrays = std::unordered_set<const Symbol*>;

  /// `stored` is what the parallel loop around it has stored to.
  void scan(const Block& block, Arrays* stored, bool repeats) {
    for (const Stmt& stmt : block) {
      if (is_tile(stmt.symbol) && stmt.symbol->dims.size() == 1) needs_whole_rows = true;
      walk_exprs(stmt, [&](const Expr& node) {
        if (node->op == Op::slice && is_tile(node->symbol)) needs_whole_rows = true;
        if (is_access(node)) (node->op == Op::slice ? factors_ : reread_).insert(node->symbol.get());
      });
      if (is_store(stmt) && (stored == nullptr || repeats || !stored->insert(stmt.symbol.get()).second))
        reread_.insert(stmt.symbol.get());
      Arrays own;
      if (is_parallel(stmt)) {
        scan(*ParallelLoop(stmt).body, &own, false);
        continue;
      }
      for (const Block& nested : stmt.blocks) scan(nested, stored, repeats || stmt.is_loop());
    }
  }

  Arrays factors_;
  Arrays reread_;  ///< One invocation may touch an element twice between barriers.
};

class TileExpander : public Rewriter {
 public:
  TileExpander(const Target& target, MatrixUnits units, std::span<const MatrixShape> shapes)
      : target_(target), units_(units), shapes_(shapes) {}

 private:
  bool is_simt() const { return target_.has(Target::Feature::simt); }

  void on_kernel(const Kernel& kernel) override {
    uses_.emplace(kernel);
    by_warpgroups_ = units_ == MatrixUnits::warpgroup && suits_warpgroups(kernel);
    staging_.clear();
    exchange_rows_ = room_for_exchange();
    Block body = rewrite(kernel.body);
    for (const auto& [key, array] : staging_) emit({StmtKind::shared, kernel.where, array});
    for (Stmt& stmt : body) emit(std::move(stmt));
  }

  Hint hint_for(const Symbol& array) const {
    const bool has_room =
        by_warpgroups_ || uses_->padded_bytes <= static_cast<std::uint64_t>(target_.max_shared_bytes());
    const Hint hint = is_simt() && has_room ? uses_->hint_for(array) : Hint::none;
    // Copies that run by themselves came with the matrix units.
    return hint == Hint::streamed && !target_.has(Target::Feature::matrix_units) ? Hint::padded : hint;
  }

  void on_stmt(const Stmt& stmt) override {
    if (is_parallel(stmt)) return parallel_loop(ParallelLoop(stmt));
    if (stmt.is_loop() && exchange_rows_ > 0) return loop_with_sums(stmt);
    if (is_tile_operation(stmt))
      return stmt.value()->op == Op::tile_product ? product(stmt.value()) : reduction(stmt.value());
    if (is_tile(stmt.symbol)) return stmt.kind == StmtKind::var ? declare(stmt) : assign_element(stmt);
    if (stmt.kind == StmtKind::shared)
      return emit({.kind = stmt.kind, .symbol = redeclare(stmt.symbol), .hint = hint_for(*stmt.symbol)});
    is_guarded_copy(stmt) ? guarded_copy(stmt) : copy(stmt);
  }

  Expr on_expr(const Expr& expr) override {
    if (expr->op != Op::load || !is_tile(expr->symbol)) return expr;
    return load(fragment(expr->symbol).array, position_in(*expr->symbol), expr->where);
  }

  // Tiles.

  Layout layout_of(std::uint32_t rows, std::uint32_t columns) const {
    const std::uint32_t size = kernel().invocations();
    if (by_warpgroups_ && rows % (size / warp_lanes * tile_unit) == 0)
      return warpgroup_layout(rows, columns, size);
    return units_ != MatrixUnits::none ? warp_layout(rows, columns, size, uses_->needs_whole_rows)
                                       : lane_layout(rows, columns, size);
  }

  const Fragment& fragment(const SymbolRef& tile) const { return fragments_.at(tile.get()); }

  std::vector<Expr> position_in(const Symbol& tile) const {
    return {position_.begin(), position_.begin() + std::ssize(tile.dims)};
  }

  void declare(const Stmt& stmt) {
    const Symbol& tile = *stmt.symbol;
    const bool is_matrix = tile.dims.size() == 2;
    const Layout layout = layout_of(extent(tile, 0), is_matrix ? extent(tile, 1) : tile_unit);
    Symbol array{SymbolKind::private_array, tile.name, tile.type, tile.where, {constant(layout.rows)}};
    if (is_matrix) array.dims.push_back(constant(layout.columns));
    const Fragment& made = fragments_[&tile] = {make_symbol(std::move(array)), layout};
    emit({.kind = StmtKind::var, .symbol = made.array, .exprs = {rewrite(stmt.value())}});
  }

  void assign_element(const Stmt& stmt) {
    std::vector<Expr> exprs = position_in(*stmt.symbol);
    exprs.push_back(rewrite(stmt.value()));
    emit({.kind = StmtKind::assign,
          .symbol = fragment(stmt.symbol).array,
          .exprs = exprs,
          .compound = stmt.compound});
  }

  // Parallel loops.

  void parallel_loop(const ParallelLoop& loop) {
    const auto body = [&](const Expr& row, const Expr& column) {
      substitute(loop.row, row);
      if (loop.column) substitute(loop.column, column);
      inline_block(*loop.body);
    };
    if (!loop.visits_tiles) return free_loop(loop, body);
    const Layout layout = layout_of(loop.rows, loop.column ? loop.columns : tile_unit);
    Expr takes_part = layout.is_holder ? layout.is_holder : constant(true);
    if (!loop.column && !loop.written.empty())
      takes_part = takes_part & eq(id(Op::local_index) % layout.lanes, 0);
    if_(takes_part, [&] {
      unrolled(*this, layout.rows, [&](const Expr& i) {
        const Expr row = atom(layout.row(i));
        unrolled(*this, loop.column ? layout.columns : 1, [&](const Expr& j) {
          position_ = {i, j};
          body(row, atom(layout.column(j)));
        });
      });
    });
  }

  /// One that visits no tile. On a GPU an invocation takes as much as it can store in one access.
  void free_loop(const ParallelLoop& loop, const std::function<void(const Expr&, const Expr&)>& body) {
    constexpr std::uint32_t widest = 16;
    const Symbol* target = loop.written.empty() ? nullptr : loop.written.front();
    const bool is_padded = target != nullptr && hint_for(*target) != Hint::none;
    std::uint32_t pack =
        target != nullptr && is_simt() ? widest / static_cast<std::uint32_t>(size_of(target->type)) : 1;
    while (!is_padded && pack > 1 && loop.rows * loop.columns < pack * kernel().invocations()) pack /= 2;
    if (loop.column)
      return each_element(*this, kernel().invocations(), loop.rows, loop.columns, pack,
                          is_padded && !by_warpgroups_, body);
    each_element(*this, kernel().invocations(), 1, loop.rows, pack, false,
                 [&](const Expr& none, const Expr& i) { body(i, none); });
  }

  /// `a[i] = c ? x[j] : 0`, where the store could be left to run by itself.
  bool is_guarded_copy(const Stmt& stmt) const {
    if (!is_store(stmt) || stmt.compound || hint_for(*stmt.symbol) != Hint::streamed) return false;
    bool has_atomic = false;
    walk_exprs(stmt, [&](const Expr& node) { has_atomic = has_atomic || is_atomic(node->op); });
    return !has_atomic && stmt.value()->op == Op::select;
  }

  void guarded_copy(const Stmt& stmt) {
    Stmt choice{.kind = StmtKind::if_, .exprs = {rewrite(stmt.value()->args[0])}, .hint = Hint::streamed};
    for (const std::size_t arm : {1U, 2U}) {
      Stmt store = stmt;
      store.exprs.back() = stmt.value()->args[arm];
      choice.blocks.push_back(block([&] { copy(store); }));
    }
    emit(std::move(choice));
  }

  // Operations.

  /// A matrix instruction cannot be left out where an index is wrong, so it goes on with another.
  Expr checked(const Expr& operand) {
    std::vector<Expr> leading;
    for (const Expr& index : operand->args) {
      const SymbolRef held = make_symbol({SymbolKind::value, "", index->type, where()});
      emit({.kind = StmtKind::let, .symbol = held, .exprs = {rewrite(index)}});
      const std::uint32_t count = extent(*operand->symbol, static_cast<int>(leading.size()));
      const Expr number = atom(cast(word_for(index->type), ref(held)));
      emit({.kind = StmtKind::assert_,
            .where = operand->where,
            .exprs = {atom(number < count)},
            .text = out_of_bounds_text(AccessKind::load, *operand->symbol),
            .fault = ErrorCode::out_of_bounds});
      leading.push_back(atom(cast(u32, min(number, count - 1))));
    }
    return slice(renamed(operand->symbol), std::move(leading), is_transposed(operand));
  }

  void product(const Expr& call) {
    const SymbolRef& left = call->args[0]->symbol;
    const Product work{fragment(call->symbol), checked(call->args[0]), checked(call->args[1]),
                       is_tile(left) ? &fragment(left) : nullptr};
    if (by_warpgroups_) return multiply_in_warpgroups(*this, work);
    if (units_ != MatrixUnits::none) return multiply_in_warps(*this, work);
    if (shape_for(call)) return multiply_cooperatively(call, work);
    const auto vectors = static_cast<std::uint32_t>(is_simt() ? 0 : target_.vector_registers());
    multiply_in_lanes(*this, work, kernel().invocations(), vectors, staging_);
  }

  // Cooperative matrices.

  /// The rows of the shared array through which their sums reach a tile. It must not cost the kernel its fit.
  std::uint32_t room_for_exchange() const {
    constexpr std::int64_t max_rows = 256;
    const auto invocations = static_cast<int>(kernel().invocations());
    if (shapes_.empty() || invocations % target_.subgroup_size() != 0 ||
        invocations > target_.max_invocations())
      return 0;
    // Workgroup operations come to need some too.
    std::int64_t room = target_.max_shared_bytes() - static_cast<std::int64_t>(uses_->padded_bytes) -
                        16 * std::int64_t{invocations};
    std::int64_t wanted = 0;
    std::unordered_set<DType> types;
    walk(kernel().body, [&](const Stmt& stmt) {
      if (!is_tile_operation(stmt) || stmt.value()->op != Op::tile_product) return;
      const Expr& left = stmt.value()->args[0];
      if (is_tile(left->symbol)) room -= std::int64_t{2} * rows_of(left) * columns_of(left);
      wanted = std::max<std::int64_t>(wanted, rows_of(left) * columns_of(stmt.value()->args[1]) / tile_unit);
      types.insert(stmt.value()->type);
    });
    if (types.empty() || room < 0) return 0;
    return static_cast<std::uint32_t>(std::min({wanted, max_rows, room / std::ssize(types) / 4 / tile_unit}));
  }

  std::optional<std::size_t> shape_for(const Expr& product) const {
    return extent(*product->symbol, 0) <= exchange_rows_ ? choose_shape(shapes_, product) : std::nullopt;
  }

  CooperativeSums start_sums(const Symbol& tile, std::size_t shape) {
    return {*this,
            tile,
            shapes_,
            shape,
            kernel().invocations(),
            static_cast<std::uint32_t>(target_.subgroup_size())};
  }

  void finish_sums(const CooperativeSums& sums, const SymbolRef& tile) {
    SymbolRef& exchange = staging_[{false, tile->type, exchange_rows_, tile_unit}];
    if (!exchange)
      exchange = make_symbol({SymbolKind::shared_array,
                              "sums",
                              tile->type,
                              where(),
                              {constant(exchange_rows_), constant(tile_unit)}});
    sums.add_to(fragment(tile), exchange);
  }

  void loop_with_sums(const Stmt& loop) {
    const std::vector<Expr> products = lone_products(loop);
    std::vector<SymbolRef> tiles;
    for (const Expr& product : products) {
      const std::optional<std::size_t> shape = shape_for(product);
      const auto differs = [&](const Expr& other) {
        return other->symbol == product->symbol && shape_for(other) != shape;
      };
      if (!shape || pending_.contains(product->symbol.get()) || std::ranges::any_of(products, differs))
        continue;
      tiles.push_back(product->symbol);
      pending_.emplace(tiles.back().get(),
                       Pending{start_sums(*tiles.back(), *shape), var("added", constant(false))});
    }
    copy(loop);
    for (const SymbolRef& tile : tiles) {
      // Only a product shows that the whole workgroup is here, as barriers need.
      const Pending& pending = pending_.at(tile.get());
      if_(read(pending.was_added_to), [&] { finish_sums(pending.sums, tile); });
      pending_.erase(tile.get());
    }
  }

  void multiply_cooperatively(const Expr& call, Product work) {
    const auto stride = [&](const Expr& side) {
      const Symbol& array = *side->symbol;
      const bool is_padded = hint_for(array) != Hint::none && array.kind == SymbolKind::shared_array;
      return is_padded ? padded_pitch(array) : extent(array, -1);
    };
    if (work.held != nullptr) stage_left(*this, work, kernel().invocations(), staging_);
    if (const auto pending = pending_.find(call->symbol.get()); pending != pending_.end()) {
      pending->second.sums.add(work, stride(call->args[0]), stride(call->args[1]));
      return assign(pending->second.was_added_to, constant(true));
    }
    const CooperativeSums sums = start_sums(*call->symbol, shape_for(call).value_or(0));
    sums.add(work, stride(call->args[0]), stride(call->args[1]));
    finish_sums(sums, call->symbol);
  }

  // The language's order pairs the furthest columns first: an invocation's own, then the lanes', then a
  // pack's.
  void reduction(const Expr& reduce) {
    const Op op = combiner_of_rows(reduce->op);
    const Op across = op == Op::add   ? Op::workgroup_sum
                      : op == Op::min ? Op::workgroup_min
                                      : Op::workgroup_max;
    const bool is_ordered = op == Op::add && is_float(reduce->type);
    const Fragment& source = fragment(reduce->args[0]->symbol);
    const SymbolRef& totals = fragment(reduce->symbol).array;
    unrolled(*this, source.layout.rows, [&](const Expr& i) {
      std::vector<Expr> terms;
      terms.reserve(source.layout.columns);
      for (std::uint32_t j = 0; j < source.layout.columns; ++j)
        terms.push_back(read(source.array, {i, constant(j)}));
      emit_halving(*this, op, terms, is_ordered ? source.layout.pack : 1);
      for (Expr& term : terms) term = atom(collective(across, {term}, source.layout.lanes));
      emit_halving(*this, op, terms);
      assign(totals, {i}, call(op, {load(totals, {i}), terms[0]}));
    });
  }

  const Target& target_;
  MatrixUnits units_;
  std::span<const MatrixShape> shapes_;
  bool by_warpgroups_ = false;
  std::uint32_t exchange_rows_ = 0;
  struct Pending {
    CooperativeSums sums;
    SymbolRef was_added_to;
  };
  std::unordered_map<const Symbol*, Pending> pending_;  ///< By tile, in the loops that are open.
  std::optional<Uses> uses_;
  Staging staging_;
  std::unordered_map<const Symbol*, Fragment> fragments_;
  std::array<Expr, 2> position_;  ///< In the fragments, of the element that a parallel loop is at.
};

}  // namespace

Module expand_tiles(const Module& module, const Target& target, MatrixUnits units,
                    const std::vector<MatrixShape>& cooperative) {
  return std::ranges::any_of(module.kernels, uses_tiles)
             ? TileExpander(target, units, cooperative).run(module)
             : module;
}

}  // namespace kiln::passes
