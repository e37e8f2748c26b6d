// Chooses how a processor does a product, and which side it takes for the left.

#include "ops/tiling/matmul/cpu.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/tiling/matmul/packed.h"

namespace kiln::ops::matmul {

namespace {

constexpr std::int64_t max_dotted_rows = 32;
constexpr std::int64_t max_chained_rows = 4;

// Rough cycles for each element.
constexpr double copying = 0.15;
constexpr double transposing = 0.4;
constexpr double scattering = 1.5;
constexpr double adding_lanes = 12;

bool is_ready(const Factor& side) { return side.is_plain && side.runs_along_depth; }

double reading(const Factor& side, bool along_depth) {
  return side.runs_along_depth == along_depth ? copying : transposing;
}

double real(std::int64_t count) { return static_cast<double>(count); }

/// Rough cycles for one member of the batch.
double cost(const Product& p, const Extents& e, bool dots, std::int64_t lanes) {
  if (dots && (e.rows > max_dotted_rows || !p.rhs.runs_along_depth))
    return std::numeric_limits<double>::infinity();
  const double results = real(e.rows) * real(e.columns);
  const double left = is_ready(p.lhs) ? 0 : real(e.rows) * real(e.depth) * (copying + reading(p.lhs, true));
  const double right = real(e.columns) * real(e.depth) * reading(p.rhs, dots);
  if (dots) return left + right + results * (real(ceil_div(e.depth, lanes)) * 0.6 + adding_lanes);
  return left + right + real(e.rows) * real(ceil_div(e.columns, lanes)) * real(e.depth) * 0.5 +
         results * (p.runs_along_columns ? copying : scattering);
}

/// A plain copy that runs along the depth.
Factor made_ready(const OpCall& call, const std::string& name, const Factor& side) {
  if (is_ready(side)) return side;
  const Dims& shape = side.matrices.shape();
  const Array copy = call.builder().scratch(name, side.matrices.dtype(), shape);
  const std::int64_t lanes = call.target().vector_lanes();
  // Lines that lie side by side are read a cache line at a time.
  const std::int64_t block = side.runs_along_depth ? 1 : 16;
  const std::int64_t piece = side.runs_along_depth ? 4096 : 256;
  const Grid grid = {{lanes}, {ceil_div(shape[1], block), ceil_div(shape[2], piece), shape[0]}};
  call.builder().kernel(name, grid, [&](Kernel& k) {
    const Expr first = k.let("first", k.group_id.x * block);
    const Expr begin = k.let("begin", k.group_id.y * piece);
    k.for_("step", begin + k.local_id.x, min(begin + piece, shape[2]), lanes, [&](const Expr& step) {
      const auto load = [&](const Expr& line) { return side.matrices.load({k.group_id.z, line, step}); };
      const auto whole = [&] {
        for (std::int64_t i = 0; i < block; ++i) copy(k.group_id.z, first + i, step) = load(first + i);
      };
      if (block == 1) return whole();
      k.if_(first + block <= shape[1], whole, [&] {
        k.for_("line", first, shape[1],
               [&](const Expr& line) { copy(k.group_id.z, line, step) = load(line); });
      });
    });
  });
  return {copy, side.pick, true, true};
}

struct Tiling {
  bool swaps;
  bool dots;
  Blocking blocking;  ///< With `dots`, only its tile.

  std::string config() const {
    const std::string common =
        fmt::format("method={},swap={:d},{}", dots ? "dots" : "panels", swaps, blocking.tile.config());
    return dots ? common
                : fmt::format("{},block={}x{},chunk={},split_k={}", common, blocking.rows, blocking.columns(),
                              blocking.chunk, blocking.parts);
  }
};

/// Every blocking of the method that should be cheapest, and the usual one of each other.
std::vector<Tiling> candidates(const Target& target, const Product& p, const Extents& extents) {
  const std::int64_t lanes = target.vector_lanes() / (p.type() == f64 ? 2 : 1);
  const std::array<std::pair<Product, Extents>, 2> sides = {{{p, extents}, {p.swapped(), extents.swapped()}}};
  std::multimap<double, Tiling> methods;
  for (const bool swaps : {false, true}) {
    const auto& [product, e] = sides.at(swaps ? 1 : 0);
    methods.emplace(cost(product, e, false, lanes), Tiling{swaps, false, {}});
    if (!is_invariant(target) || (e.rows <= max_chained_rows && e.columns >= e.rows))
      methods.emplace(cost(product, e, true, lanes), Tiling{swaps, true, {}});
  }
  std::vector<Tiling> usual, others;
  for (const auto& [cycles, method] : methods) {
    if (std::isinf(cycles)) break;
    const auto& [product, e] = sides.at(method.swaps ? 1 : 0);
    std::vector<Blocking> blockings;
    if (!method.dots) blockings = panel_candidates(target, product, e);
    for (const TileShape& tile : method.dots ? dot_candidates(target, p.type(), e) : std::vector<TileShape>())
      blockings.push_back({tile});
    for (std::size_t i = 1; i < blockings.size() && usual.empty(); ++i)
      others.push_back({method.swaps, method.dots, blockings[i]});
    usual.push_back({method.swaps, method.dots, blockings[0]});
  }
  usual.insert(usual.end(), others.begin(), others.end());
  return usual;
}

void multiply_best(const OpCall& call, const std::string& name, const Product& p, const Extents& extents) {
  const Tiling tiling = choose(call, p.problem(extents), candidates(call.target(), p, extents));
  Product chosen = tiling.swaps ? p.swapped() : p;
  chosen.lhs = made_ready(call, name + "_lhs", chosen.lhs);
  if (tiling.dots) return multiply_by_dots(call, name, chosen, tiling.blocking.tile);
  multiply_by_panels(call, name, chosen, tiling.blocking);
}

}  // namespace

void multiply_on_cpu(const OpCall& call, const std::string& name, const Product& p) {
  for (Product each : {p, p.swapped()}) {
    if (!suits_packing(call.target(), each)) continue;
    each.lhs = made_ready(call, name + "_lhs", each.lhs);
    return multiply_packed(call, name, each);
  }
  constexpr std::int64_t few_rows = 2;
  Extents extents = p.extents(call.target());
  if (fixed(p.rows())) return multiply_best(call, name, p, extents);
  // A language model has one row while it decodes and many while it reads a prompt, so there is code for
  // both.
  multiply_best(call, name, p.only_if(call.builder(), p.rows() > few_rows), extents);
  extents.rows = 1;
  multiply_best(call, name + "_few", p.only_if(call.builder(), p.rows() <= few_rows), extents);
}

}  // namespace kiln::ops::matmul
