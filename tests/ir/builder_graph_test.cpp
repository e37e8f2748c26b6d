// How the builder turns a graph of C++ values into statements: old values, guards, order and size.

#include <algorithm>
#include <array>
#include <random>

#include <doctest/doctest.h>
#include <kiln/builder.h>
#include <kiln/evaluate.h>

#include "tests/support/checks.h"

using namespace kiln;

namespace {

using Words = std::vector<std::uint32_t>;

/// One invocation, with `y` = {1, 2, 3, 4}, a view of its second half, and four results that start at 0.
struct Bench {
  Builder b{"bench"};
  Expr four = b.param("four", u32, 4);
  Array y = b.read_write("y", u32, {4});
  Array tail = b.view("tail", u32, {2}, y, {.offset = 2});
  Array z = b.write("z", u32, {4}, 0);
  std::string text;

  Program build(const std::function<void(Kernel&)>& body) {
    b.kernel("main", {{1}, {1}}, body);
    Program program = b.finish();
    text = program.to_text();
    return program;
  }

  Words run(const std::function<void(Kernel&)>& body) {
    build(body);
    return evaluate(parse(text), {{"y", Tensor::of<std::uint32_t>({1, 2, 3, 4})}})["z"]
        .to_vector<std::uint32_t>();
  }

  std::size_t count(const std::string& part) const {
    std::size_t found = 0;
    for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
    return found;
  }
};

std::uint32_t repeated(int times, std::uint32_t x, const std::function<std::uint32_t(std::uint32_t)>& step) {
  for (int i = 0; i < times; ++i) x = step(x);
  return x;
}

}  // namespace

TEST_CASE_FIXTURE(Bench, "a value keeps what it read from an array, a view of it, or a variable") {
  CHECK_EQ(run([&](Kernel& k) {
             auto old = y(0);
             const Expr derived = y(3) * 10;
             const Var v = k.var("v", 7);
             const Expr before = v;
             const Expr index = y(y(1));
             y(0) = 0;
             tail(1) = 0;
             v += 1;
             y(1) = 0;
             z(0) = old, z(1) = derived, z(2) = before * 10 + v, z(3) = index;
           }),
           Words{1, 40, 78, 3});
}

TEST_CASE_FIXTURE(Bench, "a value keeps what it read before an atomic, a branch or a loop") {
  CHECK_EQ(run([&](Kernel& k) {
             auto first = y(0);
             atomic_add(y(0), 10);
             z(0) = first;
             auto second = y(1);
             k.if_(four > 0, [&] { y(1) = 50; });
             z(1) = second;
             auto third = y(2);
             k.for_("i", 0, 3, [&](const Expr&) {
               z(2) += third;
               y(2) += 100;
             });
             auto fourth = y(3);
             k.for_("i", 0, 3, [&](const Expr& i) {
               z(3) += select(i < four, fourth, 0);
               y(3) += 100;
             });
           }),
           Words{1, 2, 9, 12});
}

TEST_CASE("a value keeps what it read before a barrier") {
  Builder b("rotate");
  const Array out = b.write("out", u32, {2});
  b.kernel("main", {{2}, {1}}, [&](Kernel& k) {
    const Array tile = k.shared("tile", u32, {2});
    const Expr i = k.local_index;
    tile(i) = i + 5;
    k.barrier();
    auto neighbours = tile(1 - i);
    k.barrier();
    k.if_(
        i == 0, [&] { out(0) = neighbours; },
        [&] {
          tile(1) = 0;
          out(1) = neighbours;
        });
  });
  CHECK_EQ(evaluate(b.finish(), {})["out"].to_vector<std::uint32_t>(), Words{6, 5});
}

TEST_CASE_FIXTURE(Bench,
                  "a guarded load stays guarded when it is kept, shared, or used under several guards") {
  CHECK_EQ(run([&](Kernel& k) {
             const Expr kept = select(four < 4, y(four), 9);
             y(0) = 0;
             z(0) = kept;
             const Expr stray = y(four) + 1;
             z(1) = select(four < 4, stray * stray, 8) + select(four == 3, stray, 0);
             z(2) = cast(u32, four < 4 && stray > 0) + cast(u32, four == 4 || stray * stray > 0);
             const Var v = k.var("v", 2);
             const Expr mixed = y(four) + v;
             v = 3;
             z(3) = select(four < 4, mixed, v);
           }),
           Words{9, 8, 1, 3});
}

TEST_CASE_FIXTURE(Bench, "a loop's condition is read again on each trip, but a value from before it is not") {
  CHECK_EQ(run([&](Kernel& k) {
             const Var i = k.var("i", 0);
             const Expr limit = y(3);
             k.while_([&] { return i < limit; }, [&] { i += 1, y(3) = 0; });
             z(0) = i;
             const auto is_small = [&] {
               const Expr square = y(0) * y(0);
               return square + square < 50;
             };
             k.while_(is_small, [&] {
               y(0) += 1;
               k.continue_();
             });
             z(1) = y(0);
             k.while_([&] { return atomic_add(z(2), 1) < 3; }, [&] { z(3) += 1; });
           }),
           Words{4, 5, 4, 3});
}

TEST_CASE_FIXTURE(Bench, "an atomic runs once, where it is called, however its result is used") {
  CHECK_EQ(run([&](Kernel& k) {
             const Expr first = atomic_add(y(0), 1);
             const Expr second = atomic_add(y(0), 1);
             const Expr unreached = atomic_add(y(0), 1);
             k.for_("i", 0, 3, [&](const Expr&) { z(0) += second * 10 + first + first; });
             z(1) = select(four == 0, unreached, y(0));
           }),
           Words{66, 4, 0, 0});
  CHECK_EQ(count("atomic_add"), 3);
}

TEST_CASE("the program does not depend on the order in which C++ evaluates a statement") {
  // Braces fix the order, and the Sites last to the end of the statement as default arguments would.
  const auto combine = [](const std::array<Expr, 4>& x) {
    return x[0] * 1000 + x[1] * 100 + x[2] * 10 + x[3];
  };
  const auto reversed = [&](std::array<Expr, 4> x) {
    std::ranges::reverse(x);
    return combine(x);
  };
  Bench a;
  Bench b;
  const Words forwards = a.run([&](Kernel&) {
    a.z(0) = combine({a.y(0), atomic_add(a.y(0), 1), workgroup_sum(a.four), atomic_add(a.y(0), 2)});
  });
  b.run([&](Kernel&) {
    b.z(0) = reversed({atomic_add(b.y(0), 2), workgroup_sum(b.four), atomic_add(b.y(0), 1), b.y(0)});
  });
  CHECK_EQ(a.text, b.text);
  CHECK_EQ(forwards[0], 4142);
}

TEST_CASE_FIXTURE(Bench, "repeated squaring stays small, wherever it starts and however it branches") {
  const Words results = run([&](Kernel&) {
    Expr plain = y(2);
    Expr stray = y(four);
    Expr chosen = y(0);
    Expr chosen_stray = y(four);
    for (int i = 0; i < 60; ++i) {
      plain = plain * plain + 2;
      stray = stray * stray;
      chosen = select(four > i % 8, chosen * 2, chosen + 1);
      chosen_stray = select(four > i % 8, chosen_stray * 2, chosen_stray + 1);
    }
    z(0) = plain;
    z(1) = select(four < 4, stray, 5);
    z(2) = chosen;
    z(3) = select(four < 4, chosen_stray, 6);
  });
  int i = 0;
  CHECK_EQ(results, Words{repeated(60, 3, [](std::uint32_t x) { return x * x + 2; }), 5,
                          repeated(60, 1, [&](std::uint32_t x) { return 4 > i++ % 8 ? x * 2 : x + 1; }), 6});
  CHECK_LT(count("\n"), 4 * 60 + 40);
  CHECK_EQ(count("y["), 4);
}

TEST_CASE_FIXTURE(Bench, "values are shared across statements, and outside the kernels") {
  Expr outer = four;
  for (int i = 0; i < 60; ++i) outer = min(outer, outer) * outer % 1000;
  b.scratch("sized", u32, {outer});
  const Words results = run([&](Kernel& k) {
    Expr x = y(2);
    for (int i = 0; i < 60; ++i) {
      x = x * x + 2;
      k.if_(four > 0, [&] { z(0) = x; });
    }
    z(1) = outer;
  });
  CHECK_EQ(results[0], repeated(60, 3, [](std::uint32_t x) { return x * x + 2; }));
  CHECK_EQ(results[1], repeated(60, 4, [](std::uint32_t x) { return x * x % 1000; }));
  CHECK_EQ(count("*"), 120);
}

TEST_CASE_FIXTURE(Bench, "a load that its guards would copy without end is refused, with a way out") {
  const Diagnostic error = test::error_of([&] {
    build([&](Kernel&) {
      Expr x = y(0);
      for (int i = 0; i < 60; ++i) x = select(four > 1, x * 2, 0) + select(four > 2, x + 1, 0);
      z(0) = x;
    });
  });
  CHECK_EQ(error.code, ErrorCode::limit_exceeded);
  CHECK_NE(error.fix.find("k.let"), std::string::npos);
}

TEST_CASE_FIXTURE(Bench, "very deep expressions and long chains of branches neither recurse nor nest") {
  const std::function<void(Kernel&, int)> chain = [&](Kernel& k, int i) {
    if (i < 1000) k.if_(y(3) * 200 == i, [&] { z(3) = i; }, [&] { chain(k, i + 1); });
  };
  const Words results = run([&](Kernel& k) {
    Expr sum = y(0);
    for (int i = 0; i < 100'000; ++i) sum = sum + four;
    Expr nested = k.let("start", y(0));
    Expr lookup = 0;
    for (int i = 0; i < 2000; ++i) {
      nested = select(four > 0, (nested + 1) * 3, 0);
      lookup = select(four == i, y(i % 4) + i, lookup);
    }
    z(0) = sum, z(1) = nested, z(2) = lookup;
    chain(k, 0);
  });
  CHECK_EQ(results, Words{400'001, repeated(2000, 1, [](std::uint32_t x) { return (x + 1) * 3; }), 5, 800});
}

namespace {

/// Makes the same random moves on the builder and on plain numbers, which C++ computes on the spot.
class Mirror {
 public:
  Mirror(Bench& bench, Kernel& k, unsigned seed) : bench_(bench), k_(k), random_(seed), v_(k.var("v", 1)) {}

  std::uint32_t digest() const { return state_.digest; }

  void block(int depth) {
    const std::size_t visible = values_.size();
    for (int i = 0; i < 12; ++i) move(depth);
    values_.resize(visible);
  }

 private:
  struct Value {
    Expr expr;
    std::uint32_t number = 0;
  };
  struct State {
    Words y = {1, 2, 3, 4};
    std::uint32_t v = 1;
    std::uint32_t digest = 0;
  };

  Value pick() { return values_[values_.size() - 1 - random_() % std::min<std::size_t>(values_.size(), 8)]; }

  void move(int depth) {
    const Value a = pick();
    const Value b = pick();
    const Value c = pick();
    const Array& y = bench_.y;
    std::uint32_t& element = state_.y[a.number % 4];
    switch (random_() % (depth < 3 ? 11 : 10)) {
      case 0: return values_.push_back({y(a.expr % 4), element});
      case 1: return values_.push_back({v_, state_.v});
      case 2: return values_.push_back({a.expr * 3 + b.expr, a.number * 3 + b.number});
      case 3:
        return values_.push_back(
            {select(a.expr % 2 == 0, b.expr, c.expr), a.number % 2 == 0 ? b.number : c.number});
      case 4:
        return values_.push_back({select(a.expr % 8 < 4, y(a.expr % 8) + b.expr, c.expr),
                                  a.number % 8 < 4 ? element + b.number : c.number});
      case 5:
        values_.push_back({atomic_add(y(a.expr % 4), b.expr), element});
        element += b.number;
        return;
      case 6:
        y(a.expr % 4) = b.expr + 1;
        element = b.number + 1;
        return;
      case 7:
        v_ += a.expr;
        state_.v += a.number;
        return;
      case 8:
      case 9:
        bench_.z(0) = bench_.z(0) * 31 + a.expr;
        state_.digest = state_.digest * 31 + a.number;
        return;
      default: return branch(a, depth);
    }
  }

  void branch(const Value& on, int depth) {
    const auto arm = [&](bool is_taken) {
      const State before = state_;
      block(depth + 1);
      if (!is_taken) state_ = before;
    };
    k_.if_(on.expr % 2 == 0, [&] { arm(on.number % 2 == 0); }, [&] { arm(on.number % 2 != 0); });
  }

  Bench& bench_;
  Kernel& k_;
  std::mt19937 random_;
  Var v_;
  State state_;
  std::vector<Value> values_ = {{bench_.four, 4}};
};

}  // namespace

TEST_CASE("random kernels give what the same moves give in plain C++") {
#ifdef KILN_SANITIZED
  constexpr unsigned kernels = 20;
#else
  constexpr unsigned kernels = 400;
#endif
  for (unsigned seed = 0; seed < kernels; ++seed) {
    Bench bench;
    std::uint32_t expected = 0;
    const Words results = bench.run([&](Kernel& k) {
      Mirror mirror(bench, k, seed);
      for (int i = 0; i < 3; ++i) mirror.block(0);
      expected = mirror.digest();
    });
    INFO("seed ", seed, "\n", bench.text);
    REQUIRE_EQ(results[0], expected);
  }
}
