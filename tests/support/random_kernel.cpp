#include "tests/support/random_kernel.h"

#include <array>
#include <utility>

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
  Place loop(bool uniform, int most_trips) const {
    Place place = inner(uniform);
    place.trips *= most_trips;
    place.may_leave_loop = true;
    place.loop_synchronizes = place.converged;
    return place;
  }
};

/// There is no race because an invocation stores only to its own elements, a shared tile changes only between
/// two barriers, and each array that all update takes one commutative atomic.
class KernelGenerator {
 public:
  KernelGenerator(Dice& dice, RandomExpressions& scope, std::string tag, bool plants_fault)
      : dice_(dice), scope_(scope), tag_(std::move(tag)), owes_fault_(plants_fault) {}

  std::string run() {
    const std::size_t outer_values = scope_.values.size();
    const std::size_t outer_arrays = scope_.arrays.size();
    const std::string header = geometry();
    for (int i = dice_.between(1, 3); i > 0; --i) output();
    declare_totals();
    std::string body = prologue();
    const bool synchronizes = dice_.percent(60);
    if (synchronizes) {
      body += shared_arrays();
      body += statements({}, dice_.between(3, 7));
      body += collect_counts();
    }
    body += statements({.converged = false, .may_return = true}, dice_.between(synchronizes ? 1 : 4, 7));
    if (owes_fault_) body += shrinkable(fault());
    body += digests(first_local_) + save_digest();
    scope_.values.resize(outer_values);
    scope_.arrays.resize(outer_arrays);
    scope_.arrays.insert(scope_.arrays.end(), results_.begin(), results_.end());
    return declarations_ + shrinkable(fill("#0 {\n#1}\n", {header, body}));
  }

 private:
  std::string fresh(std::string_view stem) { return std::string(stem) + std::to_string(++names_) + tag_; }
  Demand demand(const Place& place, bool uniform = false) {
    return {dice_.between(1, 3), uniform, !uniform, place.converged};
  }
  bool takes_uniform(const Place& place) { return dice_.percent(place.converged ? 55 : 20); }

  std::string geometry() {
    const auto [x, y, z] =
        dice_.percent(55)
            ? std::array{dice_.pick<int>({8, 16, 32, 32, 64, 64, 128, 1, 5, 24, 33}), 1, 1}
            : std::array{dice_.pick<int>({1, 2, 3, 4, 7, 8, 16}), dice_.between(1, 4), dice_.between(1, 3)};
    scope_.invocations = x * y * z;
    size_ = std::to_string(scope_.invocations);
    is_flat_ = y * z == 1 && dice_.percent(75);
    const std::string rest = is_flat_ ? "1" : dice_.number(1, 2);
    total_ = "total" + tag_;
    declarations_ = fill("let #0 = blocks * #1 * #1 * #2\nbuffer digests#3: write u32[#0] = 0\n",
                         {total_, rest, size_, tag_});
    scope_.values.push_back({.name = "local_index", .below = size_});
    for (const char* axis : {".x", ".y", ".z"}) {
      if (is_flat_ && axis[1] != 'x') continue;
      for (const std::string id : {"global_id", "local_id"}) scope_.values.push_back({id + axis});
      scope_.values.push_back(
          {dice_.word({"group_id", "group_id", "num_groups", "group_size"}) + axis, u32, true});
    }
    return fill("kernel k#0 workgroup(#1, #2, #3) groups(blocks, #4, #4)",
                {tag_, std::to_string(x), std::to_string(y), std::to_string(z), rest});
  }

  std::string prologue() {
    scope_.values.push_back({"group", u32, true});
    scope_.values.push_back({.name = "me", .below = total_});
    first_local_ = scope_.values.size();
    return is_flat_ ? "let group = group_id.x\nlet me = global_id.x\nvar digest = 0\n"
                    : fill(
                          "let group = (group_id.z * num_groups.y + group_id.y) * num_groups.x + group_id.x\n"
                          "let me = group * #0 + local_index\nvar digest = 0\n",
                          {size_});
  }

  std::string result_buffer(DType type, const std::vector<std::string>& dims) {
    const std::string name = fresh("out");
    declarations_ +=
        shrinkable(fill("buffer #0: #1 #2[#3] = #4\n",
                        {name, dice_.word({"write", "write", "write", "scratch"}), spell(type),
                         dims.size() == 1 ? dims[0] : dims[0] + ", " + dims[1], scope_.literal(type)}));
    results_.push_back({name, type, dims, true});
    return name;
  }

  void output() {
    NamedArray array{.name = {}, .type = dice_.any_type(), .assignable = true};
    const std::string slots = dice_.word({"1", "2", "3", "m"});
    if (dice_.percent(35)) {
      array.dims = {"n"};
      array.own = {dice_.word({"me", "me", "me - 1", "me + 2", "n - 1 - me", "2 * me + 1"})};
      array.guard = array.own[0] + " < n";
    } else if (dice_.percent(50)) {
      array.dims = {total_, slots};
      array.own = {"me", ""};
    } else {
      array.dims = {slots, total_};
      array.own = {"", "me"};
    }
    array.name = result_buffer(array.type, array.dims);
    array.takes_atomics = array.guard.empty() && (array.type == u32 || array.type == i32);
    if (array.guard.empty() && dice_.percent(25)) {
      const std::string base = std::exchange(array.name, fresh("turned"));
      std::swap(array.dims[0], array.dims[1]);
      std::swap(array.own[0], array.own[1]);
      declarations_ += shrinkable(fill("view #0: #1[#2, #3] of #4 strides(1, #2)\n",
                                       {array.name, spell(array.type), array.dims[0], array.dims[1], base}));
    }
    scope_.arrays.push_back(array);
  }

  void declare_totals() {
    totals_ = {fresh("totals"), dice_.pick<DType>({u32, i32, f32}), {"m"}};
    total_op_ = totals_.type == f32 ? "add" : dice_.word({"add", "min", "max", "and", "or", "xor"});
    declarations_ += shrinkable(fill("buffer #0: write #1[m] = 77\n", {totals_.name, spell(totals_.type)}));
    if (owes_fault_) declarations_ += fill("buffer probe#0: write u32[n] = 0\n", {tag_});
  }

  std::string shared_arrays() {
    std::string text;
    for (int i = dice_.between(0, 2); i > 0; --i) {
      const NamedArray tile{fresh("tile"), dice_.any_type(), {size_}, true};
      text += shrinkable(fill("shared #0: #1[#2]\n#0[local_index] = #3\nbarrier\n",
                              {tile.name, spell(tile.type), size_, scope_.any(tile.type, {})}));
      tiles_.push_back(tile);
      scope_.arrays.push_back(tile);
    }
    if (dice_.percent(60)) return text;
    counts_ = {fresh("counts"), totals_.type, {"3"}};
    return text +
           shrinkable(fill("shared #0: #1[3]\nfor i in local_index..3 step #2 { #0[i] = 5 }\nbarrier\n",
                           {counts_.name, spell(counts_.type), size_}));
  }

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

  /// Makes the values declared from `first` on show in the results.
  std::string digests(std::size_t first) {
    std::string text;
    for (std::size_t i = first; i < scope_.values.size(); ++i) {
      if (dice_.percent(15)) continue;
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
    std::string text = statements(place, dice_.between(1, 3));
    text += digests(values);
    scope_.values.resize(values);
    scope_.arrays.resize(arrays);
    return text;
  }

  std::string statement(const Place& place) {
    if (owes_fault_ && dice_.percent(8)) return fault();
    if (place.depth < 3 && dice_.percent(40 - 8 * place.depth)) return compound(place);
    if (place.converged && dice_.percent(25)) return exchange(place);
    if (dice_.percent(place.may_leave_loop ? 25 : 5)) return leave(place);
    if (dice_.percent(35)) return store(place);
    if (dice_.percent(35)) return assign(place);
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
    return place.trips == 1 && dice_.percent(35) ? sweep(place) : for_loop(place);
  }

  std::string branches(const Place& place) {
    const bool uniform = takes_uniform(place);
    const Place inner = place.inner(uniform);
    std::string text = fill("if #0 {\n#1}", {scope_.any(boolean, demand(place, uniform)), block(inner)});
    while (dice_.percent(20)) {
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
      op = type == boolean  ? dice_.word({"&", "|", "^"})
           : is_float(type) ? dice_.word({"+", "-"})
                            : dice_.word({"+", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"});
    }
    return fill("#0 #1= #2\n", {target, op, scope_.any(type, wanted)});
  }

  std::string store(const Place& place) {
    NamedArray array = dice_.pick(scope_.arrays);
    while (!array.assignable) array = dice_.pick(scope_.arrays);
    const Place inner = place.inner(array.guard.empty());
    const std::string target = scope_.element(array, demand(inner));
    const std::string text = update(target, array.type, demand(inner));
    return array.guard.empty() ? text : fill("if #0 {\n#1}\n", {array.guard, text});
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
    if (dice_.percent(35)) array.dims.push_back(dice_.number(2, 3));
    const std::string text =
        fill("var #0: #1[#2#3] = #4\n",
             {array.name, spell(array.type), array.dims[0], array.dims.size() > 1 ? ", " + array.dims[1] : "",
              scope_.any(array.type, demand(place))});
    scope_.arrays.push_back(array);
    return text;
  }

  /// Sums of 0 and 1 are exact in f32, so their order does not matter either.
  std::string accumulate(const Place& place) {
    const NamedArray& array = !counts_.name.empty() && dice_.percent(60) ? counts_ : totals_;
    return fill(array.type == f32 ? "atomic_#0(#1, f32(#2))\n" : "atomic_#0(#1, #2)\n",
                {total_op_, scope_.element(array, demand(place)),
                 scope_.any(array.type == f32 ? boolean : array.type, demand(place))});
  }

  /// Passes values between invocations.
  std::string exchange(const Place& place) {
    if (!tiles_.empty() && dice_.percent(70)) {
      const NamedArray tile = dice_.pick(tiles_);
      return fill(
          "let #0 = #1\nbarrier\nif #2 { #3[#4] = #0 }\nbarrier\n",
          {fresh("sent"), scope_.any(tile.type, demand(place)),
           dice_.percent(60) ? "true" : scope_.affine(false) + " % 3 != 0", tile.name,
           fill(dice_.word({"local_index", "#0 - 1 - local_index", "(local_index + 3) % #0"}), {size_})});
    }
    if (dice_.percent(25)) return "barrier\n";
    const std::string neighbour =
        fill("digests#0[group * #1 + #2 % #1]", {tag_, size_, scope_.affine(false)});
    return save_digest() + "barrier\n" + define("let", u32, neighbour, false) + "barrier\n";
  }

  /// Whatever it loads is used, and it races with nothing if it stays in bounds after all.
  std::string fault() {
    owes_fault_ = false;
    if (dice_.percent(30)) {  // Only the first or the last element that the loop reads is outside.
      return fill(
          "for f in 0..m { atomic_add(probe#0[0], u32(bool(roomy[#1]))) }\n",
          {tag_,
           fill(dice_.word({"f * #0 + local_index - 1", "room + 1 - #1 - (m - 1 - f) * #0 + local_index",
                            "room + 1 - #2 - (m - 1) * #0 + me + f * #0", "room - local_index - f * #0"}),
                {dice_.word({"1", "2", "m", "n"}), size_, total_})});
    }
    const std::string index = dice_.percent(30) ? "n" : scope_.affine(false);
    const NamedArray array = dice_.pick(scope_.arrays);
    if (array.own.empty() && array.dims.size() == 1 && dice_.percent(60)) {
      return fill("atomic_add(probe#0[0], u32(bool(#1[#2])))\n", {tag_, array.name, index});
    }
    return fill(
        dice_.word({"atomic_add(probe#0[#1], 1)\n", "if #1 <= n { atomic_add(probe#0[#1], 1) }\n",
                    "if #1 < n { atomic_add(probe#0[#1 + 1], 1) }\n", "atomic_add(probe#0[i32(#1) - 2], 1)\n",
                    "atomic_add(probe#0[u64(#1) << 32], 1)\n",
                    "for f in 0..n { atomic_add(probe#0[f + #1], 1) }\n", "assert #1 < n, \"planted\"\n",
                    "for f in 0..2 step #1 % 3 { atomic_add(probe#0[0], 1) }\n"}),
        {tag_, index});
  }

  Dice& dice_;
  RandomExpressions& scope_;
  std::string tag_;
  bool owes_fault_;
  bool is_flat_ = true;
  std::string size_;   // Of a workgroup.
  std::string total_;  // Of the grid.
  std::string declarations_;
  std::vector<NamedArray> results_;
  std::vector<NamedArray> tiles_;
  NamedArray totals_;
  NamedArray counts_;  // In shared memory; it has no name when there is none.
  std::string total_op_;
  std::size_t first_local_ = 0;
  int names_ = 0;
};

}  // namespace

std::string random_kernel(Dice& dice, RandomExpressions& scope, const std::string& tag, bool plants_fault) {
  return KernelGenerator(dice, scope, tag, plants_fault).run();
}

}  // namespace kiln::test
