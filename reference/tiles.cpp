#include "reference/tiles.h"

#include <bit>

#include <fmt/core.h>

#include "ir/core/operators.h"
#include "ir/core/reject.h"
#include "ir/core/rewriter.h"
#include "ir/core/tiles.h"

namespace kiln::reference {

namespace {

using namespace ir;

constexpr std::uint32_t warp = ir::warp_lanes;

DType bits_for(DType type) { return size_of(type) == 1 ? u8 : size_of(type) == 2 ? u16 : word_for(type); }

class Definer : public Rewriter {
  using Visit = std::function<void(const Expr& row, const Expr& column)>;

  void on_stmt(const Stmt& stmt) override {
    continues_instruction_ =
        previous_ != nullptr && previous_ + 1 == &stmt && are_parts_of_one(*previous_, stmt);
    previous_ = &stmt;
    if (is_parallel(stmt)) return parallel_loop(ParallelLoop(stmt));
    if (stmt.kind == StmtKind::var && is_tile(stmt.symbol)) return fill(stmt);
    if (!is_tile_operation(stmt)) return copy_with_lanes(stmt);
    const Expr& call = stmt.value();
    name_ = info(call->op).name;
    call->op == Op::tile_product ? product(call) : reduction(call);
  }

  /// The counts of a lowered kernel's traffic need its vector accesses.
  void copy_with_lanes(const Stmt& stmt) {
    if (stmt.lanes == 1) return copy(stmt);
    Block copied = block([&] { copy(stmt); });
    copied.front().lanes = stmt.lanes;
    emit(std::move(copied.front()));
  }

  Expr on_expr(const Expr& expr) override {
    if (expr->op == Op::matrix_load) return load_fragment(expr);
    return expr->op == Op::matrix_step ? multiply_fragments(expr) : expr;
  }

  void together(const Body& body) {
    emit({.kind = StmtKind::region, .blocks = {block(body)}, .text = name_, .hint = Hint::parallel});
  }

  void each_element(std::uint32_t rows, std::uint32_t columns, const Visit& visit) {
    const std::uint32_t count = rows * columns;
    const Expr size = constant(kernel().invocations());
    for_(constant(0U), constant(count), size, [&](const Expr& first) {
      together([&] {
        // At most one trip, which a `continue` ends.
        for_(first + id(Op::local_index), min(first + size, count), size,
             [&](const Expr& element) { visit(atom(element / columns), atom(element % columns)); });
      });
    });
  }

  /// Evaluates `value`, and faults unless it is the same in the whole workgroup.
  Expr agreed(const Expr& value, const std::string& what) {
    if (value->op == Op::constant) return value;
    const SymbolRef held = make_symbol({SymbolKind::value, "", value->type});
    emit({.kind = StmtKind::let, .symbol = held, .exprs = {value}});
    together([&] {
      const Expr bits =
          atom(cast(u64, value->type == boolean ? ref(held) : bitcast(bits_for(value->type), ref(held))));
      emit({.kind = StmtKind::assert_,
            .exprs = {atom(eq(bits, collective(Op::workgroup_shuffle, {bits, constant(0U)})))},
            .text = fmt::format("{} differs between invocations, but `{}` needs one value for the workgroup",
                                what, name_),
            .fault = ErrorCode::barrier_divergence});
    });
    return ref(held);
  }

  void parallel_loop(const ParallelLoop& loop) {
    name_ = "parallel for";
    for (const SymbolRef& symbol : loop.captured)
      agreed(rewrite(ref(symbol)), symbol->name.empty() ? "a value" : in_quotes(symbol->name));
    each_element(loop.rows, loop.columns, [&](const Expr& row, const Expr& column) {
      substitute(loop.row, row);
      if (loop.column) substitute(loop.column, column);
      inline_block(*loop.body);
    });
  }

  void fill(const Stmt& declaration) {
    name_ = "tile";
    const SymbolRef& tile = declaration.symbol;
    const Expr value = agreed(rewrite(declaration.value()), "the first value of " + in_quotes(tile->name));
    const bool is_matrix = tile->dims.size() == 2;
    each_element(extent(*tile, 0), is_matrix ? extent(*tile, 1) : 1,
                 [&](const Expr& row, const Expr& column) {
                   assign(tile, is_matrix ? std::vector{row, column} : std::vector{row}, value);
                 });
  }

  /// A copy of an operand, so that each of its elements is checked once.
  SymbolRef widened(const Expr& operand, DType type) {
    std::vector<Expr> leading;
    for (const Expr& index : operand->args)
      leading.push_back(agreed(rewrite(index), "the index of " + in_quotes(operand->symbol->name)));
    const Expr source = with_args(operand, leading);
    SymbolRef result = make_symbol(
        {SymbolKind::tile, "", type, where(), {constant(rows_of(source)), constant(columns_of(source))}});
    each_element(rows_of(source), columns_of(source), [&](const Expr& row, const Expr& column) {
      assign(result, {row, column},
             cast(type, load(source->symbol, indices_in(source, row, column), source->where)));
    });
    return result;
  }

  static Expr plus_product(const Expr& sum, const Expr& a, const Expr& b) {
    return is_float(sum->type) ? fma(a, b, sum) : sum + a * b;
  }

  void product(const Expr& call) {
    const SymbolRef& sums = call->symbol;
    const SymbolRef left = widened(call->args[0], sums->type);
    const SymbolRef right = widened(call->args[1], sums->type);
    each_element(extent(*sums, 0), extent(*sums, 1), [&](const Expr& row, const Expr& column) {
      const SymbolRef sum = var("", load(sums, {row, column}));
      for_(constant(0U), left->dims[1], constant(1U), [&](const Expr& step) {
        assign(sum, plus_product(ref(sum), load(left, {row, step}), load(right, {step, column})));
      });
      assign(sums, {row, column}, ref(sum));
    });
  }

  void reduction(const Expr& reduce) {
    const Op op = combiner_of_rows(reduce->op);
    const SymbolRef terms = widened(reduce->args[0], reduce->type);
    const std::uint32_t rows = extent(*terms, 0);
    for (std::uint32_t left = extent(*terms, 1); left > 1;) {
      const std::uint32_t half = std::bit_ceil(left) / 2;
      each_element(rows, left - half, [&](const Expr& row, const Expr& column) {
        assign(terms, {row, column},
               call(op, {load(terms, {row, column}), load(terms, {row, column + half})}));
      });
      left = half;
    }
    each_element(rows, 1, [&](const Expr& row, const Expr& first) {
      assign(reduce->symbol, {row}, call(op, {load(reduce->symbol, {row}), load(terms, {row, first})}));
    });
  }

  // A warp's instructions, in which lane 4 * group + member holds the group's row and the member's columns.

  Expr from_lane(const Expr& value, const Expr& lane) {
    return atom(collective(Op::workgroup_shuffle, {cast(word_for(value->type), value), lane}, warp));
  }
  static Expr group() { return id(Op::local_index) % warp / 4; }
  static Expr member() { return id(Op::local_index) % 4; }

  /// A lane loads the row that it names, in one access as the hardware does.
  void load_row(const Expr& instruction) {
    std::vector<std::vector<Expr>> places(128 / width_of(instruction->symbol->type), instruction->args);
    for (std::size_t i = 0; i < places.size(); ++i) places[i].back() = atom(cast(u32, places[i].back()) + i);
    row_.clear();
    Block loads = block([&] {
      for (const std::vector<Expr>& place : places) row_.push_back(read(instruction->symbol, place));
    });
    loads.front().lanes = static_cast<std::uint8_t>(loads.size());
    for (Stmt& each : loads) emit(std::move(each));
  }

  Expr load_fragment(const Expr& instruction) {
    const SymbolRef& array = instruction->symbol;
    const unsigned width = width_of(array->type);
    if (!continues_instruction_) load_row(instruction);
    const unsigned per_word = 32 / width;
    Expr word = constant(0U);
    for (unsigned i = 0; i < per_word; ++i) {
      const Expr own = member() * per_word + i;
      const Expr source = atom((transposes(instruction) ? own : group()) + 8 * part_of(instruction));
      const Expr wanted = atom(transposes(instruction) ? group() : own);
      for (unsigned at = 0; at < row_.size(); ++at) {
        const Expr bits = from_lane(cast(u32, bitcast(bits_for(array->type), row_[at])), source);
        word = atom(select(eq(wanted, at), word | bits << i * width, word));
      }
    }
    return word;
  }

  Expr multiply_fragments(const Expr& step) {
    const unsigned part = part_of(step);
    const unsigned width = width_of(left_type(step));
    const auto element = [&](const Expr& word, unsigned i, DType type) {
      return cast(step->type, bitcast(type, cast(bits_for(type), word >> i * width)));
    };
    const SymbolRef sum = var("", step->args[6 + part]);
    for (const unsigned half : {0U, 1U}) {
      for_(constant(0U), constant(4U), constant(1U), [&](const Expr& holder) {
        const Expr a = from_lane(step->args[part / 2 + 2 * half], group() * 4 + holder);
        const Expr b = from_lane(step->args[4 + half], (member() * 2 + part % 2) * 4 + holder);
        for (unsigned i = 0; i < 32 / width; ++i)
          assign(sum,
                 plus_product(ref(sum), element(a, i, left_type(step)), element(b, i, right_type(step))));
      });
    }
    return read(sum);
  }

  std::string name_;  ///< Of the statement being defined.
  const Stmt* previous_ = nullptr;
  bool continues_instruction_ = false;
  std::vector<Expr> row_;  ///< Of the latest `matrix_load`.
};

}  // namespace

std::unique_ptr<const ir::Kernel> define_tiles(const ir::Kernel& kernel) {
  bool has_instructions = false;
  walk(kernel.body, [&](const Stmt& stmt) {
    has_instructions =
        has_instructions || (stmt.kind == StmtKind::let && is_matrix_instruction(stmt.value()->op));
  });
  if (!has_instructions && !uses_tiles(kernel)) return nullptr;
  return std::make_unique<ir::Kernel>(std::move(Definer().run({.name = {}, .kernels = {kernel}}).kernels[0]));
}

}  // namespace kiln::reference
