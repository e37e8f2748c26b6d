// Between them, these rules keep a program from learning which invocation holds an element. The reference
// checks the rest: that all invocations arrive, with the same values.

#include "ir/core/tile_rules.h"

#include <algorithm>
#include <unordered_set>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/tiles.h"
#include "ir/support/messages.h"

namespace kiln::ir {

namespace {

bool is_half(DType type) { return type == f16 || type == bf16; }
bool is_byte(DType type) { return type == i8 || type == u8; }

class TileRules {
 public:
  TileRules(const Module& module, const Kernel& kernel) : module_(module), kernel_(kernel) {}

  void outside_loops(const Block& block) {
    for (const Stmt& stmt : block) {
      here_ = stmt.where;
      if (is_parallel(stmt)) {
        loop(ParallelLoop(stmt));
        continue;
      }
      if (stmt.kind == StmtKind::var && is_tile(stmt.symbol)) declaration(*stmt.symbol);
      if (stmt.kind == StmtKind::assign && is_tile(stmt.symbol)) reject_element(*stmt.symbol);
      walk_exprs(stmt, [&](const Expr& node) {
        if ((node->op == Op::load || is_atomic(node->op)) && is_tile(node->symbol))
          reject_element(*node->symbol);
      });
      if (is_tile_operation(stmt))
        stmt.value()->op == Op::tile_product ? product(stmt.value()) : reduction(stmt.value());
      for (const Block& nested : stmt.blocks) outside_loops(nested);
    }
  }

 private:
  [[noreturn]] void fail(ErrorCode code, std::string message, std::string fix,
                         const Symbol* about = nullptr) const {
    reject(module_, {code, here_, std::move(message), std::move(fix), about});
  }

  void declaration(const Symbol& tile) const {
    const auto is_whole = [](const Expr& dim) { return dim->bits % tile_unit == 0; };
    if (tile.dims.empty() || tile.dims.size() > 2 || !std::ranges::all_of(tile.dims, is_whole)) {
      fail(ErrorCode::invalid_program,
           in_quotes(tile.name) + " is a tile, so it must have one or two dimensions, each a multiple of 16",
           "round its sides up, and guard the loads and stores at the edges.");
    }
    if (kernel_.invocations() % warp_lanes == 0) return;
    fail(ErrorCode::invalid_program,
         fmt::format("a workgroup of {} invocations cannot hold a tile", kernel_.invocations()),
         "make the workgroup's size a multiple of 32.");
  }

  // Operations.

  void expect_tile(const Symbol& array, std::size_t rank, std::string_view role) const {
    if (array.kind == SymbolKind::tile && array.dims.size() == rank) return;
    fail(ErrorCode::type_mismatch,
         fmt::format("{} must be a tile of {}, and {} is not", role, counted(rank, "dimension", "dimensions"),
                     in_quotes(array.name)),
         fmt::format("declare it as in `tile {}: f32[{}] = 0`.", array.name, rank == 1 ? "64" : "64, 64"),
         &array);
  }

  void factor(const Expr& slice, bool may_be_tile) const {
    const Symbol& array = *slice->symbol;
    const bool fits_tile = may_be_tile && is_half(array.type) && !is_transposed(slice);
    if (array.kind != SymbolKind::shared_array && !(array.kind == SymbolKind::tile && fits_tile)) {
      fail(ErrorCode::type_mismatch, in_quotes(array.name) + " cannot be a side of `tile_product`",
           "copy it to a shared array. Only the left side may be a tile, of f16 or bf16 and not transposed.",
           &array);
    }
    if (array.dims.size() == slice->args.size() + 2) return;
    fail(ErrorCode::type_mismatch,
         fmt::format("{} has {} and is given {}, which leaves no matrix", in_quotes(array.name),
                     counted(array.dims.size(), "dimension", "dimensions"),
                     counted(slice->args.size(), "index", "indices")),
         "index all but its last two dimensions, as in `a[stage]`.", &array);
  }

  void product(const Expr& call) const {
    const Symbol& sums = *call->symbol;
    const Expr &left = call->args[0], &right = call->args[1];
    expect_tile(sums, 2, "what `tile_product` adds to");
    factor(left, true);
    factor(right, false);
    const bool floats = is_half(left->type) && right->type == left->type && sums.type == f32;
    const bool bytes = is_byte(left->type) && is_byte(right->type) && sums.type == i32;
    if (!floats && !bytes) {
      fail(ErrorCode::type_mismatch,
           fmt::format("`tile_product` cannot add {} times {} to {}", name_of(left->type),
                       name_of(right->type), name_of(sums.type)),
           "multiply two f16 or two bf16 matrices into f32, or 8-bit integers into i32.");
    }
    const std::uint32_t depth = columns_of(left);
    if (rows_of(left) != extent(sums, 0) || rows_of(right) != depth || columns_of(right) != extent(sums, 1)) {
      fail(ErrorCode::shape_mismatch,
           fmt::format("[{}, {}] times [{}, {}] does not give the [{}, {}] of {}", rows_of(left), depth,
                       rows_of(right), columns_of(right), extent(sums, 0), extent(sums, 1),
                       in_quotes(sums.name)),
           "multiply [m, k] by [k, n]. Write `transpose(b)` for a side that is stored the other way.", &sums);
    }
    if (const std::uint32_t unit = bytes ? 2 * tile_unit : tile_unit; depth % unit != 0) {
      fail(ErrorCode::shape_mismatch,
           fmt::format("the depth of this product is {}, not a multiple of {}", depth, unit),
           "round it up, and fill the rest with zeros.");
    }
  }

  void reduction(const Expr& call) const {
    const Symbol& totals = *call->symbol;
    const Expr& source = call->args[0];
    const std::string name = in_quotes(info(call->op).name);
    expect_tile(totals, 1, "what " + name + " updates");
    expect_tile(*source->symbol, 2, "what " + name + " reduces");
    if (is_transposed(source) || !source->args.empty())
      fail(ErrorCode::invalid_program, name + " reduces the rows of a whole tile",
           "give the tile by its name alone.");
    if (totals.type != source->type || !is_arithmetic(totals.type) || totals.type == boolean) {
      fail(ErrorCode::type_mismatch,
           fmt::format("{} cannot reduce {} into {}", name, name_of(source->type), name_of(totals.type)),
           "give both tiles one arithmetic type, such as f32.");
    }
    if (extent(totals, 0) == rows_of(source)) return;
    fail(ErrorCode::shape_mismatch,
         fmt::format("{} has {} rows, but {} has {}", in_quotes(source->symbol->name), rows_of(source),
                     in_quotes(totals.name), extent(totals, 0)),
         "give it one element for each row.", &totals);
  }

  // Parallel loops.

  void loop(const ParallelLoop& loop) {
    const std::uint64_t elements = std::uint64_t{loop.rows} * loop.columns;
    if (elements == 0 || elements > limits::parallel_elements) {
      fail(ErrorCode::limit_exceeded,
           fmt::format("a `parallel for` has from 1 to {} elements, but this has {}",
                       limits::parallel_elements, elements),
           "keep it to one workgroup's tile, and put an ordinary loop around it.");
    }
    if (!loop.column && loop.assigns_tiles && !loop.written.empty()) {
      fail(ErrorCode::invalid_program,
           "a `parallel for` over rows assigns to a tile, and also writes to memory",
           "make it two loops: several invocations hold each row, and only one of them stores.");
    }
    if (loop.column && loop.visits_tiles && loop.columns % tile_unit != 0) {
      fail(ErrorCode::invalid_program,
           "this loop visits a tile, so it must count its columns in multiples of 16",
           "round the count up, and guard the body with an `if`.");
    }
    own_.clear();
    body(loop, *loop.body, false);
  }

  void body(const ParallelLoop& loop, const Block& block, bool in_inner_loop) {
    for (const Stmt& stmt : block) {
      here_ = stmt.where;
      if (stmt.kind == StmtKind::barrier) reject_in_loop("a `barrier`");
      if (is_parallel(stmt)) reject_in_loop("another `parallel for`");
      if (stmt.kind == StmtKind::var && is_tile(stmt.symbol)) reject_in_loop("a tile's declaration");
      if (stmt.kind == StmtKind::return_ || (stmt.kind == StmtKind::break_ && !in_inner_loop)) {
        fail(ErrorCode::invalid_program,
             "a `parallel for` cannot be left early, since its elements have no order",
             "skip an element with `continue` or an `if`.");
      }
      walk_exprs(stmt, [&](const Expr& node) { expression(loop, node); });
      if (stmt.declares()) own_.insert(stmt.symbol.get());
      if (stmt.kind == StmtKind::assign) access(loop, *stmt.symbol, stmt.indices(), true);
      for (const Block& nested : stmt.blocks) body(loop, nested, in_inner_loop || stmt.is_loop());
    }
  }

  void expression(const ParallelLoop& loop, const Expr& node) const {
    const OpInfo& op = info(node->op);
    if (is_collective(op.op) || op.form == Form::tile || (is_atomic(op.op) && is_tile(node->symbol)))
      reject_in_loop(in_quotes(op.name));
    if (op.op == Op::local_id || op.op == Op::local_index || op.op == Op::global_id) {
      fail(ErrorCode::invalid_program,
           in_quotes(op.name) +
               " has no meaning in a `parallel for`, where any invocation may take an element",
           "compute from the loop's counters and `group_id`.");
    }
    if (op.op == Op::load) access(loop, *node->symbol, node->args, false);
  }

  void access(const ParallelLoop& loop, const Symbol& symbol, std::span<const Expr> indices,
              bool assigns) const {
    const bool is_private = symbol.kind == SymbolKind::variable || symbol.kind == SymbolKind::private_array;
    if (is_private && !own_.contains(&symbol)) {
      fail(ErrorCode::invalid_program,
           fmt::format("{} belongs to one invocation, so a `parallel for` cannot {} it",
                       in_quotes(symbol.name), assigns ? "assign to" : "index"),
           "declare it in the loop, or make it a tile or a shared array.", &symbol);
    }
    if (symbol.kind != SymbolKind::tile) return;
    const auto is_counter = [&](int axis, const SymbolRef& counter, std::uint32_t count) {
      const Expr& index = indices[static_cast<std::size_t>(axis)];
      return index->op == Op::ref && index->symbol == counter && extent(symbol, axis) == count;
    };
    if (!is_counter(0, loop.row, loop.rows) ||
        (indices.size() == 2 && !is_counter(1, loop.column, loop.columns)))
      reject_element(symbol);
    if (!assigns || indices.size() == 2 || !loop.column) return;
    fail(ErrorCode::invalid_program,
         "every column of a row would assign to the same element of " + in_quotes(symbol.name),
         "use `tile_sum` or `tile_max`, or a `parallel for` over the rows alone.", &symbol);
  }

  [[noreturn]] void reject_in_loop(const std::string& what) const {
    fail(ErrorCode::invalid_program, what + " may not stand in a `parallel for`", "move it out of the loop.");
  }

  [[noreturn]] void reject_element(const Symbol& tile) const {
    const bool is_matrix = tile.dims.size() == 2;
    fail(ErrorCode::invalid_program,
         in_quotes(tile.name) +
             " is a tile, which only the counters of a `parallel for` over its shape can index",
         fmt::format("write `parallel for i in 0..{}{} {{ {}[{}] }}`; for any other order, store it in a "
                     "shared array.",
                     extent(tile, 0), is_matrix ? fmt::format(", j in 0..{}", extent(tile, 1)) : "",
                     tile.name, is_matrix ? "i, j" : "i"),
         &tile);
  }

  const Module& module_;
  const Kernel& kernel_;
  Span here_;
  std::unordered_set<const Symbol*> own_;  ///< What the present parallel loop declares.
};

}  // namespace

void check_tiles(const Module& module, const Kernel& kernel) {
  if (uses_tiles(kernel)) TileRules(module, kernel).outside_loops(kernel.body);
}

}  // namespace kiln::ir
