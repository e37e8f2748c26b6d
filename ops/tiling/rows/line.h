#pragma once

// Formulas over a row of a tensor. See rows.h.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <kiln/expr.h>

namespace kiln::ops {

/// A value at each position of a row, or one for the whole row. Making one adds no code.
class Line {
 public:
  using Function = std::function<Expr(const std::vector<Expr>& operands)>;
  struct Node;

  /// The same in every row: a number, or an expression over params.
  Line(const Expr& constant);
  template <detail::Number T>
  Line(T number) : Line(Expr(number)) {}
  explicit Line(Node node);

  /// `function` of the operands, at each position. The result of one that `is_costly` is a float, and is held
  /// from pass to pass where there is room.
  static Line map(std::vector<Line> operands, Function function, bool is_costly = false);

  const Node* get() const { return node_.get(); }

  friend Line operator-(const Line& x) { return lift(std::negate(), x); }
  friend Line operator+(const Line& a, const Line& b) { return lift(std::plus(), a, b); }
  friend Line operator-(const Line& a, const Line& b) { return lift(std::minus(), a, b); }
  friend Line operator*(const Line& a, const Line& b) { return lift(std::multiplies(), a, b); }
  friend Line operator/(const Line& a, const Line& b) { return lift(std::divides(), a, b); }
  friend Line operator<(const Line& a, const Line& b) { return lift(std::less(), a, b); }
  friend Line operator==(const Line& a, const Line& b) { return lift(std::equal_to(), a, b); }
  friend Line select(const Line& condition, const Line& a, const Line& b) {
    return map({condition, a, b}, [](const std::vector<Expr>& x) { return select(x[0], x[1], x[2]); });
  }
  friend Line fma(const Line& a, const Line& b, const Line& c) {
    return map({a, b, c}, [](const std::vector<Expr>& x) { return fma(x[0], x[1], x[2]); });
  }
  friend Line exp(const Line& power) {
    return map({power}, [](const std::vector<Expr>& x) { return exp(x[0]); }, true);
  }
  friend Line log(const Line& a) {
    return map({a}, [](const std::vector<Expr>& x) { return log(x[0]); });
  }
  friend Line rsqrt(const Line& a) {
    return map({a}, [](const std::vector<Expr>& x) { return rsqrt(x[0]); });
  }

 private:
  template <class Operator, class... Lines>
  static Line lift(Operator apply, const Lines&... operands) {
    return map({operands...}, [apply](const std::vector<Expr>& x) -> Expr {
      if constexpr (sizeof...(Lines) == 1) {
        return apply(x[0]);
      } else {
        return apply(x[0], x[1]);
      }
    });
  }

  std::shared_ptr<const Node> node_;
};

struct Line::Node {
  enum class Kind : std::uint8_t { constant, input, map, sum, max };

  Kind kind = Kind::map;
  std::vector<Line> operands = {};
  Function function = {};  ///< Of a constant or a map.
  std::size_t input = 0;
  bool varies = false;  ///< Along the row.
  bool is_costly = false;
  std::size_t passes = 0;  ///< The passes over the row that must come before it is known.

  bool is_reduction() const { return kind == Kind::sum || kind == Kind::max; }
};

/// 0 for an empty row. The order of the additions depends only on the sizes and the target.
Line row_sum(const Line& terms);
/// -inf for an empty row. It passes over a NaN, which is cheaper: let that arrive by way of a sum.
Line row_max(const Line& terms);

}  // namespace kiln::ops
