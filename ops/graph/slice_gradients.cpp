#include "ops/graph/slice_gradients.h"

#include <algorithm>
#include <map>

namespace kiln::detail::graph {

namespace {

/// The pieces, in rising order and with zeros between them.
NodeId joined(Recording& recording, const Type& type, const std::vector<Piece>& pieces) {
  ExprPool& pool = recording.pool;
  const Where where = recording.nodes[pieces[0].gradient].where;
  const auto [gradient, axis, step, start, end] = pieces[0];
  const std::span<const ExprId> shape = type.shape;
  const ExprId period = step == 1 ? shape[axis] : pool.number(step);
  const ExprId periods = step == 1 ? pool.number(1) : recording.type(gradient).shape[axis];
  const ExprId outer = pool.times(pool.product(shape.first(axis)), periods);
  const ExprId inner = pool.product(shape.subspan(axis + 1));
  std::vector<NodeId> parts;
  const auto add_zeros = [&](ExprId length) {
    if (pool.fixed(length) != 0)
      parts.push_back(recording.constant(type.dtype, 0, {outer, length, inner}, where));
  };
  std::int64_t done = 0;
  for (const Piece& piece : pieces) {
    add_zeros(pool.number(piece.start - done));
    parts.push_back(
        recording.reshape(piece.gradient, {outer, pool.number(piece.end - piece.start), inner}, where));
    done = piece.end;
  }
  add_zeros(pool.apply(ir::Op::sub, period, pool.number(done)));
  return recording.concat(parts, 1, where);
}

}  // namespace

std::optional<Piece> piece_of(Recording& recording, const Node& node, NodeId gradient) {
  if (node.kind != Node::Kind::slice) return std::nullopt;
  const ExprPool& pool = recording.pool;
  const auto axis =
      static_cast<std::size_t>(recording.calls[node.call.value_or(0)].attributes.integers("axes")[0]);
  const Pick& pick = node.picks[axis];
  const std::optional<std::int64_t> start = pool.fixed(pick.start.value_or(ExprId{}));
  const std::optional<std::int64_t> count = pool.fixed(node.type.shape[axis]);
  if (!start || !count || count == 0) return std::nullopt;
  if (pick.step == 1 || count == 1) return Piece{gradient, axis, 1, *start, *start + *count};
  if (pool.fixed(recording.type(node.operands.at(0)).shape[axis]) != *count * pick.step) return std::nullopt;
  return Piece{gradient, axis, pick.step, *start, *start + 1};
}

std::vector<NodeId> assembled(Recording& recording, NodeId whole, std::vector<Piece> pieces) {
  std::ranges::sort(pieces, {}, [](const Piece& each) { return std::pair(each.start, each.gradient); });
  std::vector<std::vector<Piece>> layers;
  // By axis and step, the layers by where they end.
  std::map<std::pair<std::size_t, std::int64_t>, std::multimap<std::int64_t, std::size_t>> ends;
  for (const Piece& piece : pieces) {
    std::multimap<std::int64_t, std::size_t>& open = ends[{piece.axis, piece.step}];
    const bool fits = !open.empty() && open.begin()->first <= piece.start;
    const std::size_t layer = fits ? open.extract(open.begin()).mapped() : layers.size();
    if (!fits) layers.emplace_back();
    layers[layer].push_back(piece);
    open.emplace(piece.end, layer);
  }
  std::vector<NodeId> sums;
  sums.reserve(layers.size());
  for (const std::vector<Piece>& layer : layers)
    sums.push_back(joined(recording, recording.type(whole), layer));
  return sums;
}

}  // namespace kiln::detail::graph
