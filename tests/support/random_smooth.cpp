#include "tests/support/random_smooth.h"

#include <utility>
#include <vector>

#include "tests/support/checks.h"
#include "tests/support/random_expressions.h"

namespace kiln::test {

namespace {

constexpr const char* functions = R"(fn ramp(a) {
  if a > 0.25 { return a * 0.5 }
  return sin(a)
}
fn halve(a: f64, times: u32) -> f64 {
  var b = a
  for i in 0..3 {
    if i == times { return ramp(b) }
    b *= 0.5
  }
  return b
}
fn last(a: f64[size]) { return a[size - 1] }
fn put(a: f64[size], at: u32, b: f64) { a[at % size] = b }
)";

class Generator {
 public:
  Generator(std::uint64_t seed, bool calls) : dice_(seed), calls_(calls) {}

  SmoothProgram run() {
    const int lanes = dice_.pick<int>({1, 2, 4, 6, 8}), n = lanes * dice_.between(1, 2);
    lanes_ = std::to_string(lanes);
    std::string kernels;
    for (int i = dice_.pick<int>({1, 1, 2, 3}); i > 0; --i) kernels += kernel(i);
    SmoothProgram made{fill(R"(#0program smooth {
param n: u32
param m: u32
param max_trips: u32 = 7
buffer x: read f64[n]
buffer w: read f64[m, 2]
buffer pick: read u32[n]
buffer state: read_write f64[n, 2]
buffer out: write f64[n] = 0
buffer total: write f64[2] = 0
buffer even: scratch f64[n] = 0.5
buffer odd: scratch f64[n] = 0.25
view turned: f64[2, m] of w strides(1, 2)
view flat: f64[2 * n] of state
#1}
)",
                            {calls_ ? functions : "", kernels}),
                       {}};
    made.inputs = {{"x", random_tensor(f64, {n}, dice_.bits())},
                   {"w", random_tensor(f64, {dice_.pick<int>({1, 2, 3, 5}), 2}, dice_.bits())},
                   {"pick", random_tensor(u32, {n}, dice_.bits())},
                   {"state", random_tensor(f64, {n, 2}, dice_.bits())}};
    return made;
  }

 private:
  struct Scope {
    std::vector<std::string> values, places, counters, arrays;
    int loops = 0;
    bool is_together = false;  ///< The whole workgroup is here.
    bool may_leave = true;     ///< The innermost loop has no barrier.
  };

  std::string fresh() { return "v" + std::to_string(++names_); }

  /// A kernel writes its own element of one scratch buffer, and reads any of the other.
  std::string kernel(int number) {
    const bool cooperates = dice_.percent(60);
    earlier_ = number % 2 == 0 ? "even" : "odd";
    const std::string later = number % 2 == 0 ? "odd[me]" : "even[me]";
    cooperates_ = cooperates;
    scope_ = {{"x[me]"},
              {"sum", "sum", "state[me, 0]", "flat[2 * me + 1]", "out[me]", later},
              {"me", "local_index"},
              {},
              0,
              cooperates};
    budget_ = dice_.between(4, 16);
    const std::string tile =
        cooperates ? fill("shared tile: f64[#0]\ntile[local_index] = x[me]\nbarrier\n", {lanes_}) : "";
    return fill(
        "kernel k#0 workgroup(#1) groups(n / #1) {\nlet me = global_id.x\nvar sum = x[me]\n#2#3#4 += "
        "sum\n}\n",
        {std::to_string(number), lanes_, tile, statements(8), number == 1 ? "out[me]" : later});
  }

  std::string index() {
    const std::string counter = dice_.pick(scope_.counters);
    return dice_.pick<std::string>({counter, fill("(#0 + #1)", {counter, dice_.pick(scope_.counters)}),
                                    fill("(#0 * 3 + 1)", {counter}), "pick[me]", "1"});
  }

  std::string place() {
    if (!scope_.arrays.empty() && dice_.percent(30))
      return fill("#0[#1 % 3]", {dice_.pick(scope_.arrays), index()});
    return dice_.percent(10) ? fill("state[me, #0 % 2]", {index()}) : dice_.pick(scope_.places);
  }

  std::string leaf() {
    switch (dice_.between(0, 9)) {
      case 0: return fill("x[#0 % n]", {index()});
      case 1:
        return fill(dice_.percent(50) ? "w[#0 % m, #1 % 2]" : "turned[#1 % 2, #0 % m]", {index(), index()});
      case 2: return fill("#0[#1 % n]", {earlier_, index()});
      case 3: return cooperates_ ? fill("tile[#0 % #1]", {index(), lanes_}) : calls_ ? "last(x)" : "x[n - 1]";
      case 4:
      case 5: return dice_.pick(scope_.values);
      default: return place();
    }
  }

  std::string value(int depth = 2) {
    if (depth == 0 || dice_.percent(25)) return leaf();
    const std::string a = value(depth - 1), b = value(depth - 1);
    if (dice_.percent(15)) {
      const auto ramp = [](const std::string& of) { return fill("(#0 > 0.25 ? #0 * 0.5 : sin(#0))", {of}); };
      if (dice_.percent(50)) return calls_ ? "ramp(" + a + ")" : ramp(a);
      return fill(calls_ ? "halve(#0, #1 % 2 * 4 + 1)" : "(#1 % 2 == 0 ? #2 : #0 * 0.5 * 0.5 * 0.5)",
                  {a, index(), ramp("(" + a + " * 0.5)")});
    }
    return fill(dice_.pick<std::string>(
                    {"(#0 * 0.5 - #1 * 0.25)", "(#0 * sin(#1))", "fma(#0, cos(#1), 0.125)",
                     "(#0 / (1.5 + #1 * #1))", "tanh(#0 + #1)", "max(#0, #1 * 0.9 + 0.01)", "min(#0, 0.3)",
                     "abs(#0 - 0.0371)", "exp(-(#0 * #0))", "(#0 > 0.0123 ? sqrt(#0 + 0.1) : #1)",
                     "(#0 < -0.1731 ? log(-(#0)) : #1)", "erf(#0)", "clamp(#0, -0.7, 0.9)",
                     "pow(1.25 + sin(#0), cos(#1))", "rsqrt(1 + #0 * #0)", "log1p(#0 * #0)"}),
                {a, b});
  }

  std::string condition() {
    return dice_.percent(50) ? fill("#0 > 0.0317", {value(1)}) : fill("#0 % 3 != 1", {index()});
  }

  std::string nested(const Scope& inner) {
    const Scope outer = std::exchange(scope_, inner);
    const std::string text = statements(dice_.between(1, 4));
    scope_ = outer;
    return "{\n" + text + "}";
  }

  std::string statements(int count) {
    std::string text;
    for (; count > 0 && budget_ > 0; --count) {
      --budget_;
      text += statement() + "\n";
    }
    return text;
  }

  std::string loop() {
    const std::string i = fresh();
    Scope inner = scope_;
    inner.is_together = scope_.is_together && dice_.percent(50);
    inner.may_leave = !inner.is_together;
    ++inner.loops;
    inner.counters.insert(inner.counters.end(), 2, i);
    std::string end = dice_.pick<std::string>({"m", "3", "m + 1", "pick[group_id.x] % 4", "min(pick[0], 3)"});
    if (!inner.is_together && dice_.percent(40))
      end = dice_.percent(50) ? "pick[me] % 5" : fill("#0 % 3 + 1", {index()});
    if (dice_.percent(70))
      return fill("for #0 in #1..#2 step #3 #4",
                  {i, dice_.percent(75) ? "0" : "1", end, dice_.percent(75) ? "1" : "2", nested(inner)});
    const std::string also = inner.is_together || dice_.percent(50) ? "" : " && " + condition();
    return fill("var #0: u32 = 0\nwhile #0 < #1#2 {\n#0 += 1\n", {i, end, also}) + nested(inner).substr(2);
  }

  std::string branch() {
    Scope inner = scope_;
    inner.is_together = scope_.is_together && dice_.percent(30);
    const std::string text =
        fill("if #0 #1", {inner.is_together ? "(group_id.x + m) % 2 == 0" : condition(), nested(inner)});
    return dice_.percent(40) ? text + " else " + nested(inner) : text;
  }

  std::string together() {
    const std::string name = fresh(), a = value(1);
    if (dice_.percent(50))
      return fill(
          "let #0 = tanh(#1 + tile[(local_index + 1) % #2])\nbarrier\ntile[local_index] = #0\nbarrier",
          {name, a, lanes_});
    const std::string form = dice_.pick<std::string>(
        {"workgroup_sum(#0) * 0.25", "workgroup_scan(#0) * 0.25", "workgroup_max(#0)", "workgroup_min(#0)",
         "workgroup_shuffle(#0, #1 % #2)", "workgroup_shuffle(#0, 0)",
         "workgroup_shuffle(#0, (local_index ^ 1) % #2)"});
    return fill("#0 = #1", {dice_.pick(scope_.places), fill(form, {a, index(), lanes_})});
  }

  std::string declaration() {
    const std::string name = fresh(), initial = value();
    const int kind = dice_.between(0, 2);
    (kind == 0 ? scope_.values : kind == 1 ? scope_.places : scope_.arrays).push_back(name);
    return fill(kind == 0   ? "let #0 = #1"
                : kind == 1 ? "var #0 = #1"
                            : "var #0: f64[3] = #1",
                {name, initial});
  }

  std::string statement() {
    const int kind = dice_.between(0, 19);
    if (kind < 4 && scope_.loops < 3) return loop();
    if (kind < 6) return branch();
    if (kind < 9) return declaration();
    if (kind < 12 && scope_.is_together) return together();
    if (kind < 11 && scope_.loops > 0 && scope_.may_leave)
      return fill("if #0 { #1 }", {condition(), dice_.percent(50) ? "break" : "continue"});
    if (kind == 11 && !cooperates_) return fill("if #0 {\nout[me] += sum\nreturn\n}", {condition()});
    if (kind == 12) return fill("atomic_add(total[#0 % 2], #1)", {index(), value()});
    if (kind == 13 && !scope_.arrays.empty())
      return fill(calls_ ? "put(#0, #1, #2)" : "#0[#1 % 3] = #2",
                  {dice_.pick(scope_.arrays), index(), value()});
    return fill(
        dice_.pick<std::string>({"#0 = #1", "#0 += 0.25 * sin(#1)", "#0 *= cos(#1)", "#0 = sin(#0 + #1)"}),
        {place(), value()});
  }

  Dice dice_;
  bool calls_;
  Scope scope_;
  std::string lanes_, earlier_;
  bool cooperates_ = false;
  int budget_ = 0, names_ = 0;
};

}  // namespace

SmoothProgram random_smooth_program(std::uint64_t seed, bool calls) { return Generator(seed, calls).run(); }

}  // namespace kiln::test
