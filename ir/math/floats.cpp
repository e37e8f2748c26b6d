#include "ir/math/floats.h"

#include <cmath>

namespace kiln::ir::math {

Format format_of(const Expr& x) {
  return x->type == f32 ? Format{f32, u32, i32, 32, 23, 127} : Format{f64, u64, i64, 64, 52, 1023};
}

Expr horner(const Polynomial& polynomial, const Expr& x) {
  Expr sum = constant(x->type, polynomial.back());
  for (std::size_t i = polynomial.size() - 1; i-- > 0;) sum = fma(sum, x, polynomial[i]);
  return sum;
}

Rounded round_product(const Expr& x, double factor, int offset) {
  const double shifter = std::ldexp(1.5, format_of(x).fraction_bits) + offset;
  const Expr shifted = factor == 1 ? x + shifter : fma(x, factor, shifter);
  return {shifted - shifter, bits_of(shifted)};
}

Pair exact_sum(const Operand& larger, const Expr& smaller) {
  const Expr sum = larger + smaller;
  return {sum, (larger - sum) + smaller};
}

Pair add(const Pair& larger, const Pair& smaller) {
  const Pair sum = exact_sum(larger.hi, smaller.hi);
  return {sum.hi, sum.lo + (larger.lo + smaller.lo)};
}

Pair multiply(const Pair& a, const Expr& b) {
  const Expr product = a.hi * b;
  return {product, fma(a.lo, b, fma(a.hi, b, -product))};
}

Pair multiply(const Pair& a, const Pair& b) {
  const Pair product = multiply(a, b.hi);
  return {product.hi, fma(a.hi, b.lo, product.lo)};
}

}  // namespace kiln::ir::math
