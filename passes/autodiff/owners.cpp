// The problem: a load's adjoint adds to an element, which needs an atomic unless only one invocation adds
// there.
//
// The method: work back from the indices to the ids, as one reads the digits of a number. Where an index is
// a * c + b, and the prover shows that b < c, its quotient and remainder by c give a and b. A quotient and a
// remainder of one value give that value. The steps are kept as text, so that two accesses can be compared.
//
// For example, under `for j in local_index..n step 64`, x[group_id.x * n + j] gives the workgroup by / n, and
// the place in it by % n % 64.

#include "passes/autodiff/owners.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "ir/core/operators.h"
#include "passes/analysis/prover.h"
#include "passes/autodiff/trips.h"

namespace kiln::autodiff {

using namespace ir;

namespace {

class Decoder {
 public:
  Decoder(const Outline& outline, passes::Prover& prover) : outline_(outline), prover_(prover) {}

  Owner run(const Stmt& access) && {
    const SymbolRef array = accessed(access);
    array_ = array.get();
    if (!is_one_to_one(*array)) return {};
    const std::span<const Expr> indices = indices_in(access);
    for (std::size_t axis = 0; axis < indices.size(); ++axis)
      learn(indices[axis], fmt::format("{}.{}", fmt::ptr(array.get()), axis));
    const auto is_counted = [&](const Stmt* loop) { return counted_.contains(loop); };
    return {describe(Op::local_id), describe(Op::group_id),
            std::ranges::all_of(outline_.loops_around(access), is_counted)};
  }

 private:
  /// A part of a sum: `factor`, which is the same throughout the launch, times a value or times a loop's
  /// trip.
  struct Term {
    Expr whole;
    Expr value = {};
    Expr factor = {};  ///< Null for 1.
    const Stmt* loop = nullptr;
    bool is_negative = false;
  };

  bool holds(const Expr& condition) { return prover_.decide(condition) == true; }

  /// Whether, in some order of its axes, each stride steps over all that the ones before it reach.
  bool is_one_to_one(const Symbol& array) {
    std::vector<std::size_t> order(array.strides.size());
    std::iota(order.begin(), order.end(), 0);
    if (order.size() > 4) return false;
    do {
      Expr reach = constant(u64, 1);
      const auto steps_over = [&](std::size_t axis) {
        const Expr stride = cast(u64, array.strides[axis]);
        return holds(stride >= std::exchange(reach, stride * cast(u64, array.dims[axis])));
      };
      if (std::ranges::all_of(order, steps_over)) return true;
    } while (std::ranges::next_permutation(order).found);
    return false;
  }

  std::string describe(Op kind) {
    std::string text = "at";
    for (unsigned axis = 0; axis < 3; ++axis) {
      const bool is_local = kind == Op::local_id;
      const Expr count = is_local ? constant(outline_.kernel.workgroup[axis]) : outline_.kernel.groups[axis];
      if (count->op == Op::constant && count->bits == 1) continue;
      std::string way;
      for (const Expr& source : {id(kind, axis), id(Op::global_id, axis),
                                 id(is_local ? Op::local_index : kind, is_local ? 0 : axis)}) {
        if (const auto found = known_.find(outline_.number(source)); found != known_.end() && way.empty())
          way = fmt::format("{}={}", found->first, found->second);
      }
      const bool is_first = holds(eq(id(kind, axis), 0)) || (is_local && holds(eq(id(Op::local_index), 0)));
      if (way.empty() && !is_first) return "";
      text += is_first ? " 0" : " " + way;
    }
    return text;
  }

  void learn(const Expr& atom, const std::string& way) {
    constexpr std::size_t max_known = 64;
    if (outline_.is_fixed(atom) || known_.size() > max_known ||
        !known_.emplace(outline_.number(atom), way).second)
      return;
    const Stmt* declaration = outline_.declaration(atom);
    if (declaration != nullptr && declaration->kind == StmtKind::for_) counted_.insert(declaration);
    const Expr value = outline_.pure_definition(atom);
    if (value && value->op == Op::cast && is_integer(value->args[0]->type) &&
        size_of(value->args[0]->type) <= size_of(value->type))
      return learn(value->args[0], way);
    if (const Expr divisor = value ? divisor_of(value) : Expr()) {
      auto& [quotient, remainder] = divisions_[{outline_.number(value->args[0]), outline_.number(divisor)}];
      (value->op == Op::div || value->op == Op::shr ? quotient : remainder) = way;
      // Dividing by 0 gives 0 twice, but an index 0 into a dimension of 0 is a fault.
      const auto is_its_size = [&](const Expr& dim) {
        return is_atom(dim) && outline_.number(dim) == outline_.number(divisor);
      };
      const bool is_positive = holds(divisor > 0) || std::ranges::any_of(array_->dims, is_its_size);
      if (!quotient.empty() && !remainder.empty() && is_positive)
        learn(value->args[0], fmt::format("({} {})", quotient, remainder));
      return;
    }
    learn_terms(atom, way);
  }

  /// Of a quotient or a remainder; otherwise null.
  Expr divisor_of(const Expr& value) const {
    if (value->args.size() != 2 || !outline_.is_fixed(value->args[1])) return {};
    const Expr& by = value->args[1];
    if (value->op == Op::div || value->op == Op::rem) return by;
    if (by->op != Op::constant) return {};
    if (value->op == Op::shr && by->bits < 31) return constant(by->type, 1U << by->bits);
    return value->op == Op::bit_and && std::has_single_bit(by->bits + 1) ? constant(by->type, by->bits + 1)
                                                                         : Expr();
  }

  void split(const Expr& atom, bool is_negative, std::vector<Term>& terms, int depth = 0) const {
    const Stmt* loop = outline_.declaration(atom);
    const Expr value = outline_.pure_definition(atom);
    if (depth > 4 || outline_.is_fixed(atom) ||
        (!value && (loop == nullptr || loop->kind != StmtKind::for_ || !outline_.is_fixed(loop->exprs[2]))))
      return terms.push_back({atom, atom, {}, nullptr, is_negative});
    if (!value) {
      terms.push_back({atom - loop->exprs[0], {}, loop->exprs[2], loop, is_negative});
      return split(loop->exprs[0], is_negative, terms, depth + 1);
    }
    if (value->op == Op::add || value->op == Op::sub) {
      split(value->args[0], is_negative, terms, depth + 1);
      return split(value->args[1], is_negative != (value->op == Op::sub), terms, depth + 1);
    }
    Term term{atom, atom, {}, nullptr, is_negative};
    for (std::size_t side = 0; side < 2 && value->op == Op::mul; ++side) {
      if (outline_.is_fixed(value->args[side]))
        term = {atom, value->args[1 - side], value->args[side], nullptr, is_negative};
    }
    if (value->op == Op::shl && value->args[1]->op == Op::constant && value->args[1]->bits < 31)
      term = {atom, value->args[0], constant(atom->type, 1U << value->args[1]->bits), nullptr, is_negative};
    terms.push_back(term);
  }

  /// Whether the other terms add up to less than this one's factor, going by the trips of their loops.
  bool others_are_less(const std::vector<Term>& terms, const Term& leading) {
    Expr most = constant(u64, 0);
    for (const Term& term : terms) {
      if (&term == &leading) continue;
      const Expr trips = term.loop != nullptr ? bound_trips(outline_, *term.loop) : Expr();
      if (term.is_negative || term.whole->type != u32) return false;
      most = most + (trips ? cast(u64, max(trips, 1) - 1) * cast(u64, term.factor) : cast(u64, term.whole));
    }
    return holds(most < cast(u64, leading.factor));
  }

  void learn_terms(Expr rest, std::string way) {
    std::vector<Term> terms;
    split(rest, false, terms);
    const DType word = word_for(rest->type);
    const auto is_offset = [&](const Term& term) { return term.value && outline_.is_fixed(term.value); };
    const auto is_leading = [&](const Term& term) {
      return term.factor && !term.is_negative && term.factor->bits != 1 &&
             (holds(cast(word, rest - term.whole) < cast(word, term.factor)) || others_are_less(terms, term));
    };
    while (!terms.empty()) {
      auto term = std::ranges::find_if(terms, is_leading);
      if (term == terms.end()) term = std::ranges::find_if(terms, is_offset);
      const bool is_last = terms.size() == 1 && (!terms[0].factor || holds(terms[0].factor > 0));
      if (term == terms.end() && !is_last) return;
      if (term == terms.end()) term = terms.begin();
      const std::string step = fmt::format("{}{}", term->is_negative ? "-" : "",
                                           outline_.number(is_offset(*term) ? term->value
                                                           : term->factor   ? term->factor
                                                                            : constant(1U)));
      if (term->loop != nullptr) counted_.insert(term->loop);
      if (term->value) learn(term->value, fmt::format("{}/{}", way, step));
      if (!is_offset(*term) || as_constant(term->value) != Scalar(0).cast(rest->type))
        way += (is_offset(*term) ? "-" : "%") + step;
      rest = term->is_negative ? rest + term->whole : rest - term->whole;
      terms.erase(term);
    }
  }

  const Outline& outline_;
  passes::Prover& prover_;
  const Symbol* array_ = nullptr;
  std::map<std::size_t, std::string> known_;  ///< By a value's number, the way to it.
  std::map<std::pair<std::size_t, std::size_t>, std::pair<std::string, std::string>> divisions_;
  std::set<const Stmt*> counted_;  ///< The loops whose trip is known.
};

void visit(const Block& block, const Outline& outline, const Symbols& wanted, passes::Prover& prover,
           Owners& owners) {
  for (const Stmt& stmt : block) {
    const SymbolRef array = accessed(stmt);
    if (array && array->is_array() && array->kind != SymbolKind::private_array &&
        wanted.contains(&array->root()))
      owners.emplace(&stmt, Decoder(outline, prover).run(stmt));
    if (stmt.kind == StmtKind::let) prover.define(*stmt.symbol, stmt.value());
    for (const Block& nested : stmt.blocks) {
      prover.scoped([&] {
        if (stmt.kind == StmtKind::if_) prover.assume(stmt.exprs[0], &nested == stmt.blocks.data());
        if (stmt.kind == StmtKind::for_)
          prover.define_counter(*stmt.symbol, stmt.exprs[0], stmt.exprs[1], stmt.exprs[2]);
        visit(nested, outline, wanted, prover, owners);
      });
    }
  }
}

}  // namespace

Owners find_owners(const Module& module, const Outline& outline, const Symbols& wanted) {
  Owners owners;
  passes::Prover prover(module);
  prover.in_kernel(outline.kernel, [&] { visit(outline.kernel.body, outline, wanted, prover, owners); });
  return owners;
}

}  // namespace kiln::autodiff
