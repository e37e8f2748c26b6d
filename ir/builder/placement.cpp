#include "ir/builder/placement.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/core/reject.h"
#include "ir/core/syntax.h"

namespace kiln::detail {

namespace {

/// Trees are cut well short of the language's limit on nesting.
constexpr int deepest_tree = ir::limits::nesting / 2;

struct Use {
  Place place;
  std::size_t slot = 0;  ///< The entry of Placement::operands that it fills.
  int depth = 0;         ///< The levels of nesting between it and the root of its tree.
  bool moved = false;
};

struct Arm {
  ArmId parent = 0;
  ArmId sibling = 0;  ///< The other arm of its `select`, or 0.
  int depth = 0;
};

struct Facts {
  ir::Expr node;
  ScopeId scope = 0;
  StepId time = 0;
  bool is_effect = false;
  bool loads = false;  ///< Computing it may fault, so it must not leave the arms that guard it.
  /// The first step that may overwrite an element that it loads, of those still intact when it was made.
  StepId overwritten = never;
  /// A use after this step needs the node to have been computed where it was made.
  StepId deadline = never;
  std::vector<Use> uses = {};
};

StepId first_from(const std::vector<StepId>& steps, StepId time) {
  const auto found = std::ranges::lower_bound(steps, time);
  return found == steps.end() ? never : *found;
}

class Placer {
 public:
  explicit Placer(const Recording& recording) : recording_(recording) {}

  Placement run() && {
    for (StepId step = 0; step < recording_.steps.size(); ++step) {
      result_.first_operand_of_step.push_back(result_.operands.size());
      for (const ir::Expr& root : recording_.steps[step].exprs) {
        study(root);
        add_use(root, {step}, 0);
      }
    }
    for (const ir::Expr& effect : recording_.effects) study(effect);
    for (std::size_t i = nodes_.size(); i-- > 0;) place_node(nodes_[i]);
    result_.arms = arms_.size();
    return std::move(result_);
  }

 private:
  /// Numbers the new nodes under `root` from left to right, an order that owes nothing to C++'s.
  void study(const ir::Expr& root) {
    const auto is_known = [&](const ir::Expr& expr) { return is_atom(expr) || index_.contains(expr.get()); };
    for (const ir::Expr& node : ir::post_order(root, is_known)) {
      index_.emplace(node.get(), nodes_.size());
      nodes_.push_back(facts_of(node));
    }
  }

  Facts facts_of(const ir::Expr& node) const {
    Facts facts{node};
    if (const auto birth = recording_.births.find(node.get()); birth != recording_.births.end()) {
      facts.scope = birth->second.scope;
      facts.time = birth->second.time;
    }
    facts.is_effect = ir::is_atomic(node->op) || ir::is_collective(node->op);
    if (facts.is_effect) return facts;
    if (node->symbol) facts.deadline = next_write(node->symbol->root(), facts.time);
    if (node->op == ir::Op::load) {
      facts.loads = true;
      facts.overwritten = facts.deadline;
    }
    for (std::size_t i = 0; i < node->args.size(); ++i) {
      if (is_atom(node->args[i])) continue;
      const Facts& operand = nodes_[index_.at(node->args[i].get())];
      facts.loads = facts.loads || operand.loads;
      if (operand.overwritten < facts.time) continue;
      facts.overwritten = std::min(facts.overwritten, operand.overwritten);
      if (i > 0 && ir::is_lazy(node->op)) facts.deadline = std::min(facts.deadline, operand.overwritten);
    }
    return facts;
  }

  StepId next_write(const ir::Symbol& root, StepId time) const {
    const auto writes = recording_.writes.find(&root);
    const StepId own = writes == recording_.writes.end() ? never : first_from(writes->second, time);
    const bool others_write = root.kind == ir::SymbolKind::shared_array ||
                              (root.kind == ir::SymbolKind::buffer && root.access != BufferAccess::read);
    return others_write ? std::min(own, first_from(recording_.barriers, time)) : own;
  }

  void add_use(const ir::Expr& node, Place place, int depth) {
    if (!is_atom(node)) nodes_[index_.at(node.get())].uses.push_back({place, result_.operands.size(), depth});
    result_.operands.push_back(atom);
  }

  void place_node(Facts& facts) {
    std::vector<Use> uses = std::move(facts.uses);
    if (facts.is_effect) return instantiate(facts, {facts.time}, uses, true);
    for (Use& use : uses) settle(facts, use);
    if (uses.size() == 1 && !uses[0].moved && uses[0].depth <= deepest_tree) {
      return instantiate(facts, uses[0].place, uses, false);
    }
    const std::set<ArmId> arms = facts.loads ? needing_arms(uses) : std::set<ArmId>{0};
    if (arms.contains(0)) return instantiate(facts, {common_step(uses)}, uses, true);
    for (const auto& [arm, served] : by_outermost_arm(arms, uses)) {
      const Use& first = served.front();
      instantiate(facts, {first.place.step, arm}, served, served.size() > 1 || first.depth > deepest_tree);
    }
  }

  /// Moves a use out of the loops that the node was made before, and ahead of a write that would change it.
  void settle(const Facts& facts, Use& use) const {
    const std::vector<Scope>& scopes = recording_.scopes;
    StepId loop = never;
    for (ScopeId body = scopes[recording_.steps[use.place.step].scope].loop;
         scopes[body].depth > scopes[facts.scope].depth; body = scopes[scopes[body].parent].loop) {
      loop = scopes[body].owner;
    }
    const auto move_to = [&](StepId step) { use = {{step}, use.slot, 0, true}; };
    if (loop != never && (use.place.arm == 0 || !facts.loads)) {
      move_to(std::exchange(loop, never));
    }
    const StepId last_use = loop == never ? use.place.step : recording_.steps[loop].end;
    if (facts.deadline < last_use) move_to(facts.time);
  }

  /// The arms of `uses`, and each arm that is sure to enter one of those. It holds 0 if a step is.
  std::set<ArmId> needing_arms(const std::vector<Use>& uses) const {
    std::set<ArmId> arms;
    for (const Use& use : uses) arms.insert(use.place.arm);
    // A parent's number is lower than its children's, so one sweep down sees what it adds.
    for (auto arm = arms.end(); arm != arms.begin();) {
      const Arm& each = arms_[*--arm];
      if (each.sibling != 0 && arms.contains(each.sibling)) arms.insert(each.parent);
    }
    return arms;
  }

  /// Groups the uses by the outermost of `arms` that holds each.
  std::map<ArmId, std::vector<Use>> by_outermost_arm(const std::set<ArmId>& arms,
                                                     const std::vector<Use>& uses) const {
    std::map<ArmId, ArmId> outermost;
    for (const ArmId arm : arms) {
      ArmId above = arms_[arm].parent;
      while (above > *arms.begin() && !arms.contains(above)) above = arms_[above].parent;
      outermost[arm] = arms.contains(above) ? outermost.at(above) : arm;
    }
    std::map<ArmId, std::vector<Use>> groups;
    for (const Use& use : uses) groups[outermost.at(use.place.arm)].push_back(use);
    return groups;
  }

  /// The first step that is or holds a use, in the innermost block that holds them all.
  StepId common_step(const std::vector<Use>& uses) const {
    const auto [first, last] = std::ranges::minmax(uses, {}, [](const Use& use) { return use.place.step; });
    StepId step = first.place.step;
    while (recording_.steps[step].scope != 0) {
      const Scope& scope = recording_.scopes[recording_.steps[step].scope];
      if (last.place.step < recording_.steps[scope.steps.back()].end) break;
      step = scope.owner;
    }
    return step;
  }

  void instantiate(const Facts& facts, Place place, const std::vector<Use>& uses, bool named) {
    const ir::Expr& node = facts.node;
    check_growth(node, place, named);
    for (const Use& use : uses) result_.operands[use.slot] = result_.instances.size();
    const ArmId first_arm = ir::is_lazy(node->op) ? add_arms(node, place.arm) : 0;
    result_.instances.push_back({node, place, named, uses.size(), result_.operands.size(), first_arm});
    const int depth = named ? 0 : uses.front().depth;
    for (std::size_t i = 0; i < node->args.size(); ++i) {
      const ArmId arm = first_arm != 0 && i > 0 ? first_arm + i - 1 : place.arm;
      add_use(node->args[i], {place.step, arm}, depth + ir::levels_to(node, i));
    }
  }

  ArmId add_arms(const ir::Expr& node, ArmId parent) {
    const ArmId first = arms_.size();
    const int depth = arms_[parent].depth + 1;
    const bool has_two = node->op == ir::Op::select;
    arms_.push_back({parent, has_two ? first + 1 : 0, depth});
    if (has_two) arms_.push_back({parent, first, depth});
    return first;
  }

  /// Keeping loads inside their guards can nest blocks, and can multiply nodes.
  void check_growth(const ir::Expr& node, Place place, bool named) const {
    constexpr std::size_t copies = 32;
    constexpr std::size_t allowance = 1 << 16;
    const bool too_deep = named && arms_[place.arm].depth > ir::limits::nesting;
    if (!too_deep && result_.instances.size() <= copies * nodes_.size() + allowance) return;
    ir::reject(
        recording_.module,
        {ErrorCode::limit_exceeded, node->where,
         std::string("this value loads from an array, and the arms of `select`, `&&` and `||` that use it ") +
             (too_deep ? "nest past the limit of 256 levels" : "would need too many copies of it"),
         "name the loaded value, with its guard, by k.let before it is used."});
  }

  const Recording& recording_;
  std::vector<Facts> nodes_;  // Operands first.
  std::unordered_map<const ir::Node*, std::size_t> index_;
  std::vector<Arm> arms_ = {Arm{}};
  Placement result_;
};

}  // namespace

Placement place(const Recording& recording) { return Placer(recording).run(); }

}  // namespace kiln::detail
