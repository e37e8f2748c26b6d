#include "ops/tiling/rows/kernels.h"

#include <limits>
#include <map>
#include <set>

#include "ops/core/shapes.h"
#include "ops/tiling/rows/grid.h"

namespace kiln::ops {

namespace {

using Node = Line::Node;
using Nodes = RowPasses::Nodes;
using Values = std::map<const Node*, Expr>;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// What the kernels of one tiling share.
struct Plan {
  const RowPasses& passes;
  const RowTiling& tiling;
  const RowGrid& grid;
  std::map<const Node*, Array> parts = {};  ///< Where rows are split: each reduction, by row and part.
  std::vector<Array> totals = {};           ///< By team, term and column.
};

/// One invocation's work on one row.
class RowWriter {
 public:
  RowWriter(Kernel& k, const Plan& plan, const RowShare& row)
      : k_(k), plan_(plan), problem_(plan.passes.problem), space_(*plan.tiling.space), row_(row) {
    for (const Node* node : plan.tiling.held)
      held_.emplace(node, plan.grid.hold(k, node->is_costly ? "held" : "loaded", problem_.type));
  }

  /// Goes over the row, or over this workgroup's part of it.
  void reduce(const Nodes& reductions) {
    for (const Node* node : reductions) prepare(node->operands[0].get());
    const std::vector<Var> sums = start(reductions);
    each_element([&](const std::vector<RowPlace>& places) {
      for (const RowPlace& place : places) {
        Values here;
        for (std::size_t i = 0; i < sums.size(); ++i)
          combine(*reductions[i], sums[i], place.at.summed,
                  value(reductions[i]->operands[0].get(), place, here));
      }
    });
    finish(reductions, sums);
  }

  void store_parts(const Nodes& reductions) const {
    if_leader([&] {
      for (const Node* node : reductions) part_of(node, plan_.grid.part(k_)) = known_.at(node);
    });
  }

  /// Each workgroup combines the parts for itself, which saves a kernel.
  void combine_parts(const Nodes& reductions) {
    const std::vector<Var> sums = start(reductions);
    const bool is_along = space_.sums_lanes();
    k_.for_("part", is_along ? k_.local_id.x : 0, plan_.grid.parts(), is_along ? plan_.tiling.lanes : 1,
            [&](const Expr& part) {
              for (std::size_t i = 0; i < sums.size(); ++i)
                combine(*reductions[i], sums[i], part, part_of(reductions[i], part));
            });
    finish(reductions, sums);
  }

  /// The last pass. `add` takes a term of one of the totals.
  void store(const std::function<void(std::size_t total, const RowPlace&, const Expr&)>& add) {
    if (plan_.passes.stored.empty()) return;
    for (const Node* node : plan_.passes.stored) prepare(node);
    const auto visit = [&](const std::vector<RowPlace>& places) {
      std::vector<Values> values(places.size());
      for (std::size_t j = 0; j < places.size(); ++j) {
        for (const Node* node : plan_.passes.stored) value(node, places[j], values[j]);
      }
      const auto at = [&](const Line& line, std::size_t j) {
        return value(line.get(), places[j], values[j]);
      };
      for (std::size_t i = 0; i < problem_.outputs.size(); ++i) {
        for (std::size_t j = 0; j < places.size() && varies(i); ++j)
          space_.store(i, places[j].at, at(problem_.outputs[i], j));
      }
      for (std::size_t i = 0; i < problem_.totals.size(); ++i) {
        for (std::size_t j = 0; j < places.size(); ++j) add(i, places[j], at(problem_.totals[i].terms, j));
      }
    };
    if (!row_.exists) return each_element(visit);
    k_.if_(*row_.exists, [&] { each_element(visit); });
  }

  /// The outputs with one element for a row, and the checks. Nothing may follow it.
  void conclude() {
    const auto conclusions = [&] {
      for (const auto& [condition, message] : problem_.checks) k_.assert_(prepared(condition), message);
      for (std::size_t i = 0; i < problem_.outputs.size(); ++i) {
        if (!varies(i)) space_.store(i, row_.at, prepared(problem_.outputs[i]));
      }
    };
    const std::size_t by_element = plan_.passes.stored.size() - problem_.totals.size();
    if (problem_.checks.empty() && by_element == problem_.outputs.size()) return;
    if (!plan_.grid.is_split()) return if_leader(conclusions);
    k_.if_(plan_.grid.part(k_) == 0, [&] { if_leader(conclusions); });
  }

 private:
  bool varies(std::size_t output) const { return problem_.varies(problem_.operands.outputs[output].shape()); }

  void if_leader(const Kernel::Body& body) const {
    if (!space_.sums_lanes()) return body();
    k_.if_(row_.exists ? k_.local_id.x == 0 && *row_.exists : k_.local_id.x == 0, body);
  }

  Element part_of(const Node* reduction, const Expr& part) const {
    return plan_.parts.at(reduction)(row_.at.row, part, row_.at.lane);
  }

  std::vector<Var> start(const Nodes& reductions) {
    // Adding to -0 changes nothing, so in an unrolled row the first addition folds away.
    const bool is_unrolled = plan_.tiling.memory == RowTiling::Memory::registers && !plan_.tiling.applies &&
                             plan_.tiling.chains == 0;
    std::vector<Var> sums;
    sums.reserve(reductions.size());
    for (const Node* node : reductions) {
      sums.push_back(node->kind == Node::Kind::sum ? k_.var("sum", problem_.type, is_unrolled ? -0.0 : 0.0)
                                                   : k_.var("greatest", problem_.type, -infinity));
      if (node->kind == Node::Kind::sum && plan_.tiling.chains > 1 && !space_.sums_lanes())
        chains_.emplace(node, k_.array("chains", problem_.type, {plan_.tiling.chains}, 0));
    }
    return sums;
  }

  /// `position` is the term's, if the team is one invocation.
  void combine(const Node& reduction, const Var& sum, const Expr& position, const Expr& term) const {
    if (const auto found = chains_.find(&reduction); found != chains_.end()) {
      found->second(position % plan_.tiling.chains) += term;
      return;
    }
    sum = reduction.kind == Node::Kind::sum ? sum + term : select(term > sum, term, sum);
  }

  void finish(const Nodes& reductions, const std::vector<Var>& sums) {
    const std::uint32_t team = space_.sums_lanes() ? plan_.tiling.lanes : 1;
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const bool is_sum = reductions[i]->kind == Node::Kind::sum;
      Expr result =
          chains_.contains(reductions[i]) ? tree_sum(chains_.at(reductions[i]), 0, 1) : Expr(sums[i]);
      if (team > 1) result = is_sum ? workgroup_sum(result, team) : workgroup_max(result, team);
      known_[reductions[i]] = k_.let(is_sum ? "row_sum" : "row_max", result);
    }
  }

  /// Every `stride`-th chain from `first` on, in the order of `workgroup_sum`.
  Expr tree_sum(const Array& chains, std::uint32_t first, std::uint32_t stride) const {
    if (stride == plan_.tiling.chains) return chains(first);
    return tree_sum(chains, first, 2 * stride) + tree_sum(chains, first + stride, 2 * stride);
  }

  void each_element(const std::function<void(const std::vector<RowPlace>&)>& body) {
    plan_.grid.each_element(k_, row_.at, body);
    filled_.merge(filling_);
  }

  /// Computes, ahead of a loop, what `node` needs that is the same all along the row.
  void prepare(const Node* node) {
    if (known_.contains(node) || filled_.contains(node)) return;
    for (const Line& operand : node->operands) prepare(operand.get());
    if (node->varies) return;
    Values none;
    known_[node] = compute(node, {row_.at, {}}, none);
  }

  Expr prepared(const Line& line) {
    prepare(line.get());
    return known_.at(line.get());
  }

  Expr value(const Node* node, const RowPlace& place, Values& here) {
    if (!node->varies) return known_.at(node);
    if (const auto found = here.find(node); found != here.end()) return found->second;
    if (filled_.contains(node)) return here[node] = k_.let("x", held_.at(node).at(place.slot));
    const Expr result = compute(node, place, here);
    if (held_.contains(node)) {
      held_.at(node).at(place.slot) = result;
      filling_.insert(node);
    }
    return here[node] = result;
  }

  Expr compute(const Node* node, const RowPlace& place, Values& here) {
    if (node->kind == Node::Kind::constant) return node->function({});
    if (node->kind == Node::Kind::input) return k_.let("x", space_.load(node->input, place.at));
    std::vector<Expr> operands;
    operands.reserve(node->operands.size());
    for (const Line& operand : node->operands) operands.push_back(value(operand.get(), place, here));
    const Expr result = node->function(operands);
    // A literal must stay one, to take the type of what it meets.
    const auto is_constant = [](const Line& line) { return line.get()->kind == Node::Kind::constant; };
    return node->varies || std::ranges::all_of(node->operands, is_constant) ? result : k_.let("t", result);
  }

  Kernel& k_;
  const Plan& plan_;
  const RowProblem& problem_;
  const IterationSpace& space_;
  RowShare row_;
  Values known_;  ///< The values that are the same all along the row.
  std::map<const Node*, Array> held_;
  std::map<const Node*, Array> chains_;  ///< The partial sums, where a team of one stands for a larger one.
  std::set<const Node*> filled_;         ///< Held by an earlier pass.
  std::set<const Node*> filling_;        ///< Held by this one.
};

/// A team's partial sums of the totals. They grow in place, unless registers or lanes side by side are
/// cheaper.
class Totals {
 public:
  Totals(Kernel& k, const Plan& plan) : k_(k), plan_(plan) {
    if (plan.tiling.memory == RowTiling::Memory::registers ||
        (plan.tiling.memory == RowTiling::Memory::shared && !plan.tiling.space->sums_lanes())) {
      for (const Array& total : plan.totals) held_.push_back(plan.grid.hold(k, "total", total.type()));
    }
    each([&](std::size_t total, const RowPlace& place) { running(total, place) = 0; });
  }

  void add(std::size_t total, const RowPlace& place, const Expr& term) const {
    running(total, place) += term;
  }

  void store() const {
    if (held_.empty()) return;
    each([&](std::size_t total, const RowPlace& place) {
      element(total, place) = held_[total].at(place.slot);
    });
  }

 private:
  Element running(std::size_t total, const RowPlace& place) const {
    return held_.empty() ? element(total, place) : held_[total].at(place.slot);
  }

  Element element(std::size_t total, const RowPlace& place) const {
    const Dims position = plan_.grid.position(place);
    return plan_.totals[total](plan_.grid.team(k_), position[0], position[1]);
  }

  void each(const std::function<void(std::size_t, const RowPlace&)>& body) const {
    if (plan_.totals.empty()) return;
    plan_.grid.each_element(k_, {}, [&](const std::vector<RowPlace>& places) {
      for (std::size_t total = 0; total < plan_.totals.size(); ++total) {
        for (const RowPlace& place : places) body(total, place);
      }
    });
  }

  Kernel& k_;
  const Plan& plan_;
  std::vector<Array> held_;
};

void emit_kernels(Builder& b, Plan plan) {
  const std::vector<Nodes>& reductions = plan.passes.reductions;
  const RowGrid& grid = plan.grid;
  const IterationSpace& space = *plan.tiling.space;
  for (std::size_t pass = 0; pass < reductions.size() && grid.is_split(); ++pass) {
    const Dims shape = {space.size(Level::rows), grid.parts(),
                        space.sums_lanes() ? 1 : space.size(Level::lanes)};
    for (const Node* node : reductions[pass])
      plan.parts.emplace(node, b.scratch("row_parts", plan.passes.problem.type, shape));
    b.kernel("reduce_parts", grid.grid(true), [&](Kernel& k) {
      grid.each_row(k, [&](const RowShare& share) {
        RowWriter row(k, plan, share);
        for (std::size_t earlier = 0; earlier < pass; ++earlier) row.combine_parts(reductions[earlier]);
        row.reduce(reductions[pass]);
        row.store_parts(reductions[pass]);
      });
    });
  }
  b.kernel("row_passes", grid.grid(!plan.passes.stored.empty()), [&](Kernel& k) {
    const Totals totals(k, plan);
    grid.each_row(k, [&](const RowShare& share) {
      RowWriter row(k, plan, share);
      for (const Nodes& pass : reductions) grid.is_split() ? row.combine_parts(pass) : row.reduce(pass);
      row.store([&](std::size_t total, const RowPlace& place, const Expr& term) {
        totals.add(total, place, term);
      });
      row.conclude();
    });
    totals.store();
  });
}

}  // namespace

std::vector<Array> emit_row_kernels(const OpCall& call, const RowProblem& problem) {
  Builder& b = call.builder();
  const RowPasses passes(problem);
  const std::vector<RowTiling> tilings = tile_rows(call, passes);
  std::vector<RowGrid> grids;
  grids.reserve(tilings.size());
  for (const RowTiling& tiling : tilings) grids.emplace_back(b, tiling, !problem.totals.empty());

  std::vector<Array> totals;
  if (!problem.totals.empty()) {
    // A tiling that does not apply has no teams.
    Expr teams = cast(u32, 0);
    for (const RowGrid& grid : grids) teams = teams + grid.teams();
    const Dims shape = {settled(b, "teams", teams), problem.length()};
    while (totals.size() < problem.totals.size())
      totals.push_back(b.scratch("team_totals", problem.type, shape));
  }
  for (std::size_t i = 0; i < tilings.size(); ++i) {
    Plan plan{passes, tilings[i], grids[i]};
    const Dims row = grids[i].row_shape();
    for (const Array& total : totals)
      plan.totals.push_back(b.view("totals", problem.type, {grids[i].teams(), row[0], row[1]}, total));
    emit_kernels(b, plan);
  }
  return totals;
}

}  // namespace kiln::ops
