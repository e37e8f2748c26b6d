// Holds the math definitions against the C library's long double functions.

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <random>
#include <string>
#include <vector>

#include <kiln/evaluate.h>

#include "ir/math/math.h"

namespace kiln {

namespace {

using Wide = long double;
static_assert(std::numeric_limits<Wide>::digits >= 64, "the oracle must be wider than f64");

constexpr double promised_ulps = 3;

struct Function {
  const char* name;
  Wide (*exact)(Wide);
};

constexpr Function functions[] = {
    {"exp", [](Wide x) { return std::exp(x); }},        {"exp2", [](Wide x) { return std::exp2(x); }},
    {"expm1", [](Wide x) { return std::expm1(x); }},    {"log", [](Wide x) { return std::log(x); }},
    {"log2", [](Wide x) { return std::log2(x); }},      {"log1p", [](Wide x) { return std::log1p(x); }},
    {"sin", [](Wide x) { return std::sin(x); }},        {"cos", [](Wide x) { return std::cos(x); }},
    {"tanh", [](Wide x) { return std::tanh(x); }},      {"erf", [](Wide x) { return std::erf(x); }},
    {"rsqrt", [](Wide x) { return 1 / std::sqrt(x); }},
};

int sample_size() { return std::getenv("KILN_FULL_TESTS") != nullptr ? 400'000 : 5'000; }

template <class T>
using Limits = std::numeric_limits<T>;
template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

/// The values of `formula`, an expression in x and y.
template <class T>
std::vector<T> values_of(const std::string& formula, const std::vector<T>& x, const std::vector<T>& y) {
  const Program program = parse(fmt::format(R"(program math {{
      param n: u32
      buffer xs: read {0}[n]
      buffer ys: read {0}[n]
      buffer out: write {0}[n]
      kernel main workgroup(256) groups(ceil_div(n, 256)) {{
        let i = global_id.x
        if i < n {{ let x = xs[i]; let y = ys[i]; out[i] = {1} }}
      }}
    }})",
                                            name_of(dtype_of<T>()), formula));
  return evaluate(program, {{"xs", Tensor::of(x)}, {"ys", Tensor::of(y)}})["out"].template to_vector<T>();
}

/// The error in units of the exact value's last place. A NaN, an infinity or a zero of C's must be matched,
/// and so must every sign.
template <class T>
double ulps(T actual, Wide exact) {
  constexpr double wrong = Limits<double>::infinity();
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) && std::isnan(actual) ? 0 : wrong;
  if (std::signbit(actual) != std::signbit(exact)) return wrong;
  if (exact == 0 || std::isinf(static_cast<T>(exact))) return actual == static_cast<T>(exact) ? 0 : wrong;
  const int exponent = std::max(std::ilogb(exact) + 1, Limits<T>::min_exponent);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), Limits<T>::digits - exponent));
}

template <class T, class Exact>
void check_accuracy(const std::string& formula, const std::vector<T>& x, const std::vector<T>& y,
                    Exact exact) {
  const std::vector<T> actual = values_of(formula, x, y);
  std::vector<double> errors(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) errors[i] = ulps(actual[i], exact(x[i], y[i]));
  const auto worst = static_cast<std::size_t>(std::ranges::max_element(errors) - errors.begin());
  const std::string report =
      fmt::format("{} {}: {:.2f} ULP at x = {:a}, y = {:a}, giving {:a}", name_of(dtype_of<T>()), formula,
                  errors[worst], x[worst], y[worst], actual[worst]);
  fmt::print("{}\n", report);
  CHECK_MESSAGE(errors[worst] <= promised_ulps, report);
}

/// Seeded numbers, the same with every standard library.
template <class T>
class Sampler {
 public:
  T any_bits() { return std::bit_cast<T>(static_cast<Bits<T>>(engine_())); }
  T uniform(Wide lo, Wide hi) { return static_cast<T>(lo + (hi - lo) * std::ldexp(Wide(engine_()), -64)); }
  /// Of either sign, and evenly spread over the binades.
  T between_powers(int lo, int hi) {
    const T magnitude = static_cast<T>(std::exp2(Wide(uniform(lo, hi))) * uniform(1, 1.001));
    return engine_() % 2 == 0 ? magnitude : -magnitude;
  }

 private:
  std::mt19937_64 engine_{1};
};

/// Where a definition changes course or a function has a special case, with their neighbours and negations.
template <class T>
std::vector<T> landmarks() {
  const T largest = Limits<T>::max();
  const T smallest = Limits<T>::denorm_min();
  const T last_odd = 2 / Limits<T>::epsilon() - 1;
  std::vector<T> values;
  for (const T center :
       {T(0), T(0.5), T(1), T(2), T(3), T(4), T(6), T(0x1p16), T(0x1p26), last_odd, largest,
        std::numbers::sqrt2_v<T>, std::log(largest), std::log2(largest), std::log(smallest),
        std::log2(smallest), std::log2(smallest) - 1, Limits<T>::min(), Limits<T>::epsilon() / 4,
        Limits<T>::infinity(), Limits<T>::quiet_NaN(), Limits<T>::signaling_NaN(),
        // The f32 and the f64 that come closest to a multiple of pi/2.
        T(0x1.f37c8ap95), static_cast<T>(0x1.6ac5b262ca1ffp849)}) {
    for (const T x : {center, std::nextafter(center, -largest), std::nextafter(center, largest)}) {
      values.insert(values.end(), {x, -x});
    }
  }
  return values;
}

template <class T>
std::vector<T> sample_operands() {
  Sampler<T> sampler;
  std::vector<T> x = landmarks<T>();
  for (int i = 0; i < sample_size(); ++i) {
    const Wide quarter_turns = std::round(sampler.between_powers(0, 30));
    x.insert(
        x.end(),
        {sampler.any_bits(), sampler.between_powers(-30, 30), sampler.between_powers(-8, 3),
         sampler.between_powers(Limits<T>::min_exponent - Limits<T>::digits, Limits<T>::min_exponent),
         sampler.uniform(-2, 2), sampler.uniform(-1.2 * Limits<T>::max_exponent, Limits<T>::max_exponent),
         1 + sampler.between_powers(-Limits<T>::digits, 0),
         static_cast<T>(quarter_turns * std::numbers::pi_v<Wide> / 2)});
  }
  return x;
}

Wide exact_power(Wide x, Wide y) { return std::pow(x, y); }

TEST_CASE_TEMPLATE("functions of one operand are within 3 ULP, and have C's special cases", T, float,
                   double) {
  const std::vector<T> x = sample_operands<T>();
  for (const Function& function : functions) {
    check_accuracy(fmt::format("{}(x)", function.name), x, x,
                   [&](Wide a, Wide) { return function.exact(a); });
  }
}

TEST_CASE_TEMPLATE("pow is within 3 ULP, and has C's special cases", T, float, double) {
  std::vector<T> x;
  std::vector<T> y;
  const auto add = [&](T base, T power) {
    x.push_back(base);
    y.push_back(power);
  };
  for (const T base : landmarks<T>()) {
    for (const T power : landmarks<T>()) add(base, power);
  }
  Sampler<T> sampler;
  for (int i = 0; i < sample_size(); ++i) {
    for (const T base :
         {sampler.any_bits(), sampler.uniform(0.5, 2), 1 + sampler.between_powers(-Limits<T>::digits, 0)}) {
      // A power that puts the result anywhere from underflow to overflow.
      const T power = sampler.uniform(-1.2, 1.05) * Limits<T>::max_exponent / std::log2(std::abs(base));
      add(std::abs(base), power);
      add(-base, std::round(power));
    }
  }
  check_accuracy("pow(x, y)", x, y, exact_power);
}

TEST_CASE_TEMPLATE("a power that the type can hold is exact", T, float, double) {
  std::vector<T> x;
  std::vector<T> y;
  std::vector<T> expected;
  for (int base = 2; base < 2000; ++base) {
    std::uint64_t product = base;
    for (int power = 1; product >> Limits<T>::digits == 0; ++power, product *= base) {
      x.push_back(static_cast<T>(base));
      y.push_back(static_cast<T>(power));
      expected.push_back(static_cast<T>(product));
    }
  }
  CHECK(values_of("pow(x, y)", x, y) == expected);
}

TEST_CASE_TEMPLATE("exp2 and log2 are exact at every power of two", T, float, double) {
  std::vector<T> exponents;
  std::vector<T> powers;
  for (int k = Limits<T>::min_exponent - Limits<T>::digits; k < Limits<T>::max_exponent; ++k) {
    exponents.push_back(static_cast<T>(k));
    powers.push_back(std::ldexp(T(1), k));
  }
  CHECK(values_of("exp2(x)", exponents, exponents) == powers);
  CHECK(values_of("log2(x)", powers, powers) == exponents);
}

TEST_CASE_TEMPLATE("bounded functions start and saturate exactly", T, float, double) {
  const std::vector<T> x = {0, 40, -40, Limits<T>::infinity()};
  const std::vector<T> signs = {0, 1, -1, 1};
  CHECK(values_of("tanh(x)", x, x) == signs);
  CHECK(values_of("erf(x)", x, x) == signs);
  CHECK_EQ(values_of("expm1(x)", x, x)[2], -1);
  CHECK_EQ(values_of("exp(x)", x, x)[0], 1);
  CHECK_EQ(values_of("cos(x)", x, x)[0], 1);
}

TEST_CASE("f32 definitions need no 64-bit type, and only sin and cos branch") {
  const ir::Expr x = ir::ref(ir::make_symbol({ir::SymbolKind::value, "x", f32}));
  for (const ir::OpInfo& op : ir::all_ops()) {
    if (op.form != ir::Form::math) continue;
    INFO(std::string(op.name));
    ir::Emitter out;
    const std::vector<ir::Expr> operands(static_cast<std::size_t>(op.arity), x);
    int branches = 0;
    ir::walk(out.block([&] { ir::emit_math(out, op.op, operands); }), [&](const ir::Stmt& stmt) {
      if (!stmt.blocks.empty()) ++branches;
      ir::walk_exprs(stmt, [](const ir::Expr& node) { CHECK_LE(size_of(node->type), 4); });
    });
    CHECK_EQ(branches, op.op == ir::Op::sin || op.op == ir::Op::cos ? 1 : 0);
  }
}

}  // namespace

}  // namespace kiln
