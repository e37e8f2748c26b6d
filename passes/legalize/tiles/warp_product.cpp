// A step of the matrix unit takes 32 bytes of the depth. Both sides are loaded 16 lines at a time, as four
// quarters of 8 lines by 16 bytes. A lane gets one word of each quarter: lane 4 * g + m has word m of line g.

#include <array>

#include "ir/core/operators.h"
#include "ir/core/tiles.h"
#include "passes/legalize/tiles/product.h"

namespace kiln::passes::tiles {

using namespace ir;

namespace {

using Words = std::array<Expr, 4>;

/// One side, seen as lines that run along the depth.
class Side {
 public:
  Side(Emitter& out, const Expr& slice, bool is_left)
      : out_(out), slice_(slice), is_left_(is_left), per_word_(32 / width_of(slice->type)) {}

  /// The 16 lines from `line`, at the step that starts at `depth`.
  Words fetch(const Expr& line, const Expr& depth) const {
    const bool runs_along_depth = is_left_ != is_transposed(slice_);
    const Expr lane = id(Op::local_index) % warp_lanes;
    Words words;
    if (!runs_along_depth && per_word_ == 4) {  // The instruction cannot transpose bytes.
      for (unsigned part = 0; part < 4; ++part) {
        const auto [down, along] = corner(constant(part));
        words[part] = packed([&](unsigned i) {
          return load(slice_->symbol, indices(line + down + lane / 4, depth + along + lane % 4 * 4 + i));
        });
      }
      return words;
    }
    // Each eight lanes name the rows in memory of one quarter.
    const auto [down, along] = corner(lane / 8);
    std::vector<Expr> at = runs_along_depth ? indices(down + lane % 8 + line, along + depth)
                                            : indices(down + line, along + lane % 8 + depth);
    for (Expr& index : at) index = out_.atom(index);
    for (unsigned part = 0; part < 4; ++part)
      words[part] = out_.atom(matrix_load(slice_->symbol, at, part, !runs_along_depth));
    return words;
  }

  /// The same from a tile, whose sums lie just as the instruction wants its left side.
  Words take(const Fragment& held, const Expr& block, const Expr& step) const {
    Words words;
    for (unsigned part = 0; part < 4; ++part)
      words[part] = packed([&](unsigned i) {
        return load(held.array, {block * 2 + part % 2, step * 4 + (part / 2 * 2 + i)});
      });
    return words;
  }

  std::uint32_t step_depth() const { return 8 * per_word_; }

 private:
  /// Of a quarter: its first line and depth.
  std::pair<Expr, Expr> corner(const Expr& part) const {
    return {(is_left_ ? part % 2 : part / 2) * 8, (is_left_ ? part / 2 : part % 2) * (4 * per_word_)};
  }

  std::vector<Expr> indices(const Expr& line, const Expr& depth) const {
    return is_left_ ? indices_in(slice_, line, depth) : indices_in(slice_, depth, line);
  }

  Expr packed(const std::function<Expr(unsigned)>& element) const {
    Expr word = constant(0U);
    for (unsigned i = 0; i < per_word_; ++i)
      word = word | cast(u32, bitcast(per_word_ == 2 ? u16 : u8, element(i))) << i * 32 / per_word_;
    return out_.atom(word);
  }

  Emitter& out_;
  Expr slice_;
  bool is_left_;
  unsigned per_word_;
};

/// Adds to two rows by two columns of the fragment.
void multiply_step(Emitter& out, const Product& product, std::vector<Expr> operands, const Expr& top,
                   const Expr& left) {
  std::array<std::vector<Expr>, 4> places;
  for (unsigned part = 0; part < 4; ++part) {
    places[part] = {out.atom(top + part / 2), out.atom(left + part % 2)};
    operands.push_back(out.read(product.sums.array, places[part]));
  }
  Words sums;
  for (unsigned part = 0; part < 4; ++part)
    sums[part] = out.atom(matrix_step(operands, part, product.left->type, product.right->type));
  for (unsigned part = 0; part < 4; ++part) out.assign(product.sums.array, places[part], sums[part]);
}

}  // namespace

void multiply_in_warps(Emitter& out, const Product& product) {
  const Layout& layout = product.sums.layout;
  const Side left(out, product.left, true), right(out, product.right, false);
  const std::uint32_t blocks = layout.rows / 2;
  const SymbolRef lefts =
      make_symbol({SymbolKind::private_array, "left", u32, out.where(), {constant(blocks), constant(4U)}});
  unrolled(out, columns_of(product.left) / left.step_depth(), [&](const Expr& step) {
    const Expr depth = out.atom(step * left.step_depth());
    out.emit({.kind = StmtKind::var, .symbol = lefts, .exprs = {constant(0U)}});
    unrolled(out, blocks, [&](const Expr& block) {
      const Words words = product.held != nullptr ? left.take(*product.held, block, step)
                                                  : left.fetch(layout.top + block * tile_unit, depth);
      for (unsigned part = 0; part < 4; ++part) out.assign(lefts, {block, constant(part)}, words[part]);
    });
    unrolled(out, layout.columns / 4, [&](const Expr& across) {
      const Words rights = right.fetch(layout.left + across * tile_unit, depth);
      unrolled(out, blocks, [&](const Expr& block) {
        Words a;
        for (unsigned part = 0; part < 4; ++part) a[part] = out.read(lefts, {block, constant(part)});
        for (const std::size_t half : {0U, 1U}) {
          multiply_step(out, product, {a[0], a[1], a[2], a[3], rights[2 * half], rights[2 * half + 1]},
                        block * 2, across * 4 + 2 * half);
        }
      });
    });
  });
}

Words held_words(Emitter& out, const Product& product, std::uint32_t block, std::uint32_t step) {
  return Side(out, product.left, true).take(*product.held, constant(block), constant(step));
}

bool multiplies_floats_in_warps(const Kernel& kernel) {
  bool found = false;
  walk(kernel.body, [&](const Stmt& stmt) {
    // A step of cooperative matrices has fewer operands.
    found =
        found || (stmt.kind == StmtKind::let && stmt.value()->op == Op::matrix_step &&
                  stmt.value()->type == f32 && std::ssize(stmt.value()->args) == info(Op::matrix_step).arity);
  });
  return found || uses_warpgroups(kernel);
}

}  // namespace kiln::passes::tiles
