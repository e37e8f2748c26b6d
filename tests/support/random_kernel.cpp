#include "tests/support/random_kernel.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tests/support/random_frame.h"
#include "tests/support/shrink.h"

namespace kiln::test {

namespace {

/// What may be done at a point of the kernel.
struct Place {
  int depth = 0;
  int trips = 1;          // At most, of all the loops around it.
  bool converged = true;  // The whole workgroup is here.
  bool may_leave_loop = false;
  bool loop_synchronizes = false;  // Then only all may leave it, together.
  bool may_return = false;         // Some invocations alone, since no barrier follows.

  Place inner(bool uniform) const {
    Place place = *this;
    ++place.depth;
    place.converged = converged && uniform;
    return place;
  }
  Place loop(bool uniform, int max_trips) const {
    Place place = inner(uniform);
    place.trips *= max_trips;
    place.may_leave_loop = true;
    place.loop_synchronizes = place.converged;
    return place;
  }
};

class KernelGenerator : RandomFrame {
 public:
  using RandomFrame::RandomFrame;

  std::string run() {
    const std::size_t outer_values = scope_.values.size();
    const std::size_t outer_arrays = scope_.arrays.size();
    const std::string header = geometry();
    for (int i = dice_.between(1, 3); i > 0; --i) output();
    declare_totals();
    std::string body = prologue();
    const std::size_t first_local_array = scope_.arrays.size();
    const int length = scope_.length;
    const int before_last_barrier = dice_.percent(45) ? dice_.between((length + 1) / 2, length) : 0;
    if (before_last_barrier > 0) {
      body += shared_arrays();
      body += statements({}, before_last_barrier);
      body += collect_counts();
    }
    body += statements({.converged = false, .may_return = true}, length - before_last_barrier);
    if (owes_fault_) body += shrinkable(fault());
    body += digests(first_local_, first_local_array) + save_digest();
    scope_.values.resize(outer_values);
    scope_.arrays.resize(outer_arrays);
    scope_.arrays.insert(scope_.arrays.end(), results_.begin(), results_.end());
    return declarations_ + shrinkable(fill("#0 {\n#1}\n", {header, body}));
  }

 private:
  Demand demand(const Place& place, bool uniform = false) {
    return {dice_.pick<int>({1, 2, 2, 3}), uniform, !uniform, place.converged};
  }
  bool takes_uniform(const Place& place) { return dice_.percent(place.converged ? 55 : 20); }

  std::string collect_counts() {
    if (counts_.name.empty()) return "";
    const NamedArray counts = std::exchange(counts_, {});
    const std::string element = scope_.element(counts, {});
    return shrinkable("barrier\n" + define("let", counts.type, element, false));
  }

  std::string define(const std::string& keyword, DType type, const std::string& value, bool uniform) {
    scope_.values.push_back({fresh("v"), type, uniform, keyword == "var"});
    return fill("#0 #1 = #2\n", {keyword, scope_.values.back().name, value});
  }

  /// Makes the values and arrays declared from these on show in the results.
  std::string digests(std::size_t first_value, std::size_t first_array) {
    std::string text;
    for (std::size_t i = first_array; i < scope_.arrays.size(); ++i) {
      const NamedArray array = scope_.arrays[i];
      text +=
          shrinkable(define("let", array.type, scope_.tame(array.type, scope_.element(array, {1})), false));
    }
    for (std::size_t i = first_value; i < scope_.values.size(); ++i) {
      if (dice_.percent(10)) continue;
      text += shrinkable(fill("digest = digest * 31 + #0\n", {RandomExpressions::digest(scope_.values[i])}));
    }
    return text;
  }

  std::string save_digest() const { return fill("digests#0[me] = digest\n", {tag_}); }

  std::string statements(const Place& place, int count) {
    std::string text;
    for (int i = 0; i < count; ++i) text += shrinkable(statement(place));
    return text;
  }

  /// `entering` is in scope for the block alone.
  std::string block(const Place& place, const std::vector<NamedValue>& entering = {}) {
    const std::size_t values = scope_.values.size();
    const std::size_t arrays = scope_.arrays.size();
    scope_.values.insert(scope_.values.end(), entering.begin(), entering.end());
    std::string text = statements(place, dice_.between(1, std::clamp(scope_.budget, 1, 3)));
    text += digests(values, arrays);
    // Without this, many a branch and loop would leave no trace.
    if (dice_.percent(70)) text += shrinkable(fill("digest += #0\n", {dice_.number(1, 999)}));
    scope_.values.resize(values);
    scope_.arrays.resize(arrays);
    return text;
  }

  std::string statement(const Place& place) {
    if (owes_fault_ && dice_.percent(8)) return fault();
    if (dice_.percent(7)) return coordinates();
    if (--scope_.budget > 0 && place.depth < 3 && dice_.percent(45 - 8 * place.depth)) return compound(place);
    if (place.converged && dice_.percent(35)) return exchange(place);
    if (dice_.percent(place.may_leave_loop ? 25 : 5)) return leave(place);
    if (dice_.percent(30)) return dice_.percent(20) ? swap(place) : store(place);
    if (dice_.percent(25)) return assign(place);
    if (dice_.percent(15)) return accumulate(place);
    if (dice_.percent(15)) return private_array(place);
    if (dice_.percent(4)) return fill("assert #0 % 4 < 4, \"holds\"\n", {scope_.any(u32, demand(place))});
    const DType type = dice_.any_type();
    const bool uniform = dice_.percent(25);
    const std::string keyword = dice_.word({"let", "var"});
    return define(keyword, type, scope_.any(type, demand(place, uniform)),
                  uniform && (keyword == "let" || place.converged));
  }

  std::string compound(const Place& place) {
    if (dice_.percent(5)) return fill("region \"part\" {\n#0}\n", {block(place.inner(true))});
    if (dice_.percent(15)) return guarded(place);
    if (place.trips > 200 || dice_.percent(40)) return branches(place);
    if (dice_.percent(20)) return while_loop(place);
    if (dice_.percent(25)) return ragged_loop(place);
    return place.trips == 1 && dice_.percent(35) ? sweep(place) : for_loop(place);
  }

  std::string branches(const Place& place) {
    const bool uniform = takes_uniform(place);
    const Place inner = place.inner(uniform);
    std::string text = fill("if #0 {\n#1}", {scope_.any(boolean, demand(place, uniform)), block(inner)});
    while (scope_.budget > 0 && dice_.percent(20)) {
      text += fill(" else if #0 {\n#1}", {scope_.any(boolean, demand(inner, uniform)), block(inner)});
    }
    return text + (dice_.percent(40) ? fill(" else {\n#0}\n", {block(inner)}) : "\n");
  }

  std::string guarded(const Place& place) {
    const bool uniform = takes_uniform(place);
    const NamedValue index{fresh("j"), dice_.pick<DType>({u32, u32, i32, i64}), uniform, false,
                           dice_.word({"n", "n", "m"})};
    return fill(index.type == u32 ? "let #0 = #1\nif #0 < #2 {\n#3}\n"
                                  : "let #0 = #4(#1) - #5\nif #0 >= 0 && #0 < #4(#2) {\n#3}\n",
                {index.name, scope_.affine(uniform), index.below, block(place.inner(uniform), {index}),
                 spell(index.type), dice_.number(0, 3)});
  }

  std::string for_loop(const Place& place) {
    const bool uniform = takes_uniform(place);
    NamedValue counter{fresh("c"), u32, uniform};
    std::string range;
    if (dice_.percent(55)) {
      counter.below = dice_.word({"m", "m", "1", "2", "3", "4"});
      range = fill("#0..#1", {dice_.percent(70) ? "0" : scope_.affine(uniform) + " % 3", counter.below});
    } else {
      // Where the upper bound wraps there are no trips; where it is the type's largest, the counter must not
      // wrap.
      counter.type = dice_.integer_type();
      const std::string largest =
          fill(is_signed(counter.type) ? "~(#0(1) << -1)" : "~#0(0)", {spell(counter.type)});
      const std::string start =
          dice_.percent(25) ? largest + " - 7" : without_marks(scope_.any(counter.type, {1, uniform}));
      range = fill("#0..#0 + (#1 & 7) step #2",
                   {start, scope_.any(counter.type, {1, uniform}),
                    dice_.percent(60) ? dice_.number(1, 3)
                                      : fill("(#0 & 3) + 1", {scope_.any(counter.type, {1, uniform})})});
    }
    return fill("#0for #1 in #2 {\n#3}\n", {dice_.percent(25) ? "unroll " : "", counter.name, range,
                                            block(place.loop(uniform, 7), {counter})});
  }

  /// Divides a flat index by a size that is given at launch. The index may wrap, or change its sign.
  std::string coordinates() {
    const DType type = dice_.percent(50) ? u32 : dice_.integer_type();
    const std::string index =
        fill("(#0(#1) * #2 + #0(#3))",
             {spell(type), dice_.word({"me", "local_index"}), dice_.word({"1", "1", "1", "3"}),
              dice_.word({"0", "0", "m", "n - 70", "0x7fffffe0 + m"})});
    const std::string size = dice_.percent(80) ? dice_.word({"n", "n", "m", "room", "m * 24"})
                                               : without_marks(scope_.any(type, {1, true}));
    const std::string parts = define("let", type, fill("#0 / #1(#2)", {index, spell(type), size}), false);
    const std::string rest = define("let", type, fill("#0 % #1(#2)", {index, spell(type), size}), false);
    if (!is_signed(type) && size == "n") scope_.values.back().below = size;
    return parts + rest;
  }

  /// A loop over a stretch of its own for each invocation, which gathers, as a sparse product's does.
  std::string ragged_loop(const Place& place) {
    const NamedValue counter{fresh("c"), u32, false, false, "n"};
    const std::string start =
        fill("(#0 + #1) % n", {dice_.word({"me * me", "u32(f32(roomy[me]) > 0.5)"}), scope_.affine(false)});
    const std::string range = fill("#0..min(#0 + #1 % 7, n)", {start, scope_.affine(false)});
    std::string body = "digest += digest";
    for (const char* index : {"#0", "#0 * m + 9", "room - 1 - #0"})
      body += fill(" + u32(f32(roomy[#0]) > 0.5)", {fill(index, {counter.name})});
    body += "\n" + (dice_.percent(60) ? block(place.loop(false, 6), {counter}) : "");
    return fill("for #0 in #1 {\n#2}\n", {counter.name, range, body});
  }

  /// A loop that shares out the elements of a buffer among the invocations, or walks them all.
  std::string sweep(const Place& place) {
    const int form = dice_.between(0, 3);
    const NamedValue counter{fresh("c"), u32, form == 3, false, "n"};
    const std::string range =
        fill(std::array{"me..n step #0", "group * #1 + local_index..min(group * #1 + #1, n) step #2",
                        "local_index..n step #2", "#3..n step #4"}[form],
             {total_, std::to_string(scope_.invocations * dice_.between(1, 3)), size_, dice_.number(0, 2),
              dice_.word({"1", "m", "16"})});
    const Place inner = place.loop(counter.uniform, 150);
    std::string body = block(inner, {counter});
    if (form < 2) {
      const DType type = dice_.any_type();
      scope_.values.push_back(counter);
      body += shrinkable(
          fill("#0[#1] = #2\n", {result_buffer(type, {"n"}), counter.name, scope_.any(type, demand(inner))}));
      scope_.values.pop_back();
    }
    return fill("for #0 in #1 {\n#2}\n", {counter.name, range, body});
  }

  std::string while_loop(const Place& place) {
    const bool uniform = takes_uniform(place);
    const NamedValue trips{fresh("w"), u32, uniform};
    return fill(dice_.percent(70) ? "var #0 = 0\nwhile #0 < #1 && #2 {\n#0 += 1\n#3}\n"
                                  : "var #0 = 0\nwhile true {\n#0 += 1\nif #0 > #1 || !#2 { break }\n#3}\n",
                {trips.name, scope_.affine(uniform) + " % 6",
                 dice_.percent(50) ? "true" : scope_.any(boolean, {2, uniform}),
                 block(place.loop(uniform, 6), {trips})});
  }

  std::string leave(const Place& place) {
    const bool from_loop = place.may_leave_loop && dice_.percent(80);
    const bool together = from_loop ? place.loop_synchronizes : !place.may_return;
    if (together && !place.converged) return store(place);
    const std::string jump = from_loop ? dice_.word({"break", "continue"}) : save_digest() + "return";
    if (place.depth > 1 && dice_.percent(15)) return jump + "\n";
    return fill("if #0 {\n#1\n}\n", {scope_.any(boolean, demand(place, together)), jump});
  }

  std::string update(const std::string& target, DType type, Demand wanted) {
    std::string op;
    if (is_arithmetic(type) && dice_.percent(50)) {
      op = type == boolean ? dice_.word({"&", "|", "^"})
           : is_float(type)
               ? dice_.word({"+", "-", scope_.is_exact() ? "*" : "+", scope_.is_exact() ? "/" : "-"})
               : dice_.word({"+", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"});
    }
    return fill("#0 #1= #2\n", {target, op, scope_.any(type, wanted)});
  }

  NamedArray assignable_array() {
    NamedArray array = dice_.pick(scope_.arrays);
    while (!array.assignable) array = dice_.pick(scope_.arrays);
    return array;
  }

  static std::string under_guard(const NamedArray& array, const std::string& text) {
    return array.guard.empty() ? text : fill("if #0 {\n#1}\n", {array.guard, text});
  }

  /// Under a condition, a variable and an element trade values, so the load must stay ahead of the store.
  std::string swap(const Place& place) {
    const NamedArray array = assignable_array();
    const std::string element = without_marks(scope_.element(array, {1}));
    const std::string condition = scope_.any(boolean, demand(place.inner(false)));
    const std::string variable = define("var", array.type, scope_.any(array.type, demand(place)), false);
    const std::string trade = fill("if #0 {\nlet #1 = #2\n#2 = #3\n#3 = #1\n}\n",
                                   {condition, fresh("old"), element, scope_.values.back().name});
    return variable + under_guard(array, trade);
  }

  std::string store(const Place& place) {
    const NamedArray array = assignable_array();
    const Place inner = place.inner(array.guard.empty());
    const std::string target = scope_.element(array, demand(inner));
    return under_guard(array, update(target, array.type, demand(inner)));
  }

  std::string assign(const Place& place) {
    std::vector<NamedValue> variables = scope_.values;
    std::erase_if(variables, [&](const NamedValue& value) {
      return !value.assignable || (value.uniform && !place.converged);
    });
    if (variables.empty()) {
      const DType type = dice_.any_type();
      return define("var", type, scope_.any(type, demand(place)), false);
    }
    const NamedValue variable = dice_.pick(variables);
    return update(variable.name, variable.type, demand(place, variable.uniform));
  }

  std::string private_array(const Place& place) {
    NamedArray array{fresh("own"), dice_.any_type(), {dice_.number(1, 4)}, false, true};
    while (array.dims.size() < 3 && dice_.percent(30)) array.dims.push_back(dice_.number(2, 3));
    const std::string text =
        fill("var #0 = #1\n", {array.declaration(), scope_.any(array.type, demand(place))});
    scope_.arrays.push_back(array);
    return text;
  }

  /// Sums of 0 and 1 are exact in f32, so their order does not matter either.
  std::string accumulate(const Place& place) {
    const NamedArray& array = !counts_.name.empty() && dice_.percent(60) ? counts_ : totals_;
    return fill(array.type == f32   ? "atomic_#0(#1, f32(#2))\n"
                : array.type == f64 ? "atomic_#0(#1, f64(#2))\n"
                                    : "atomic_#0(#1, #2)\n",
                {total_op_, scope_.element(array, demand(place)),
                 scope_.any(is_float(array.type) ? boolean : array.type, demand(place))});
  }

  /// Passes values between invocations.
  std::string exchange(const Place& place) {
    if (dice_.percent(45)) {
      const DType type = dice_.number_type();
      return define("let", type, scope_.collective(type, demand(place)), false);
    }
    if (!tiles_.empty() && dice_.percent(70)) {
      const NamedArray tile = dice_.pick(tiles_);
      return fill(
          "let #0 = #1\nbarrier\nif #2 { #3 = #0 }\nbarrier\n",
          {fresh("sent"), scope_.any(tile.type, demand(place)),
           dice_.percent(60) ? "true" : scope_.affine(false) + " % 3 != 0",
           tile_element(
               tile, fill(dice_.word({"local_index", "(#0 - 1 - local_index)", "((local_index + 3) % #0)"}),
                          {size_}))});
    }
    if (dice_.percent(25)) return "barrier\n";
    const std::string neighbour =
        fill("digests#0[group * #1 + #2 % #1]", {tag_, size_, scope_.affine(false)});
    return save_digest() + "barrier\n" + define("let", u32, neighbour, false) + "barrier\n";
  }
};

}  // namespace

std::string random_kernel(Dice& dice, RandomExpressions& scope, const std::string& tag, bool plants_fault) {
  return KernelGenerator(dice, scope, tag, plants_fault).run();
}

}  // namespace kiln::test
