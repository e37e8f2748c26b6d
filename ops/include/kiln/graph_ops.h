#pragma once

// The library's ops as functions of a graph's values. Each is `call` with the op's id, and takes the
// attributes that the op reference lists. `{}` leaves out an optional input. `call` reaches the ops that are
// not here.

#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include <kiln/graph.h>

namespace kiln {

/// An operand of an operator: a Value, with the place where it was written.
class ValueOperand {
 public:
  ValueOperand(Value value, std::source_location where = std::source_location::current())
      : value_(std::move(value)), where_(where) {}

 private:
  friend struct detail::graph::Access;
  Value value_;
  std::source_location where_;
};

// Operands broadcast and share one type. A number takes the other operand's, and must fit it.

Value operator-(const ValueOperand& x);
Value operator+(const ValueOperand& a, const ValueOperand& b);
Value operator+(const ValueOperand& a, Scalar b);
Value operator+(Scalar a, const ValueOperand& b);
Value operator-(const ValueOperand& a, const ValueOperand& b);
Value operator-(const ValueOperand& a, Scalar b);
Value operator-(Scalar a, const ValueOperand& b);
Value operator*(const ValueOperand& a, const ValueOperand& b);
Value operator*(const ValueOperand& a, Scalar b);
Value operator*(Scalar a, const ValueOperand& b);
Value operator/(const ValueOperand& a, const ValueOperand& b);
Value operator/(const ValueOperand& a, Scalar b);
Value operator/(Scalar a, const ValueOperand& b);
Value operator==(const ValueOperand& a, const ValueOperand& b);
Value operator==(const ValueOperand& a, Scalar b);
Value operator==(Scalar a, const ValueOperand& b);
Value operator!=(const ValueOperand& a, const ValueOperand& b);
Value operator!=(const ValueOperand& a, Scalar b);
Value operator!=(Scalar a, const ValueOperand& b);
Value operator<(const ValueOperand& a, const ValueOperand& b);
Value operator<(const ValueOperand& a, Scalar b);
Value operator<(Scalar a, const ValueOperand& b);
Value operator<=(const ValueOperand& a, const ValueOperand& b);
Value operator<=(const ValueOperand& a, Scalar b);
Value operator<=(Scalar a, const ValueOperand& b);
Value operator>(const ValueOperand& a, const ValueOperand& b);
Value operator>(const ValueOperand& a, Scalar b);
Value operator>(Scalar a, const ValueOperand& b);
Value operator>=(const ValueOperand& a, const ValueOperand& b);
Value operator>=(const ValueOperand& a, Scalar b);
Value operator>=(Scalar a, const ValueOperand& b);

Value cast(DType type, const Value& x, const Site& site = {});
/// Of one value or more.
Value concat(const std::vector<Value>& parts, int axis, const Site& site = {});

inline Value abs(const Value& x, const Site& site = {}) { return call("abs", {x}, {}, site); }
inline Value cos(const Value& x, const Site& site = {}) { return call("cos", {x}, {}, site); }
inline Value erf(const Value& x, const Site& site = {}) { return call("erf", {x}, {}, site); }
inline Value exp(const Value& x, const Site& site = {}) { return call("exp", {x}, {}, site); }
inline Value log(const Value& x, const Site& site = {}) { return call("log", {x}, {}, site); }
inline Value relu(const Value& x, const Site& site = {}) { return call("relu", {x}, {}, site); }
inline Value rsqrt(const Value& x, const Site& site = {}) { return call("rsqrt", {x}, {}, site); }
inline Value sigmoid(const Value& x, const Site& site = {}) { return call("sigmoid", {x}, {}, site); }
inline Value silu(const Value& x, const Site& site = {}) { return call("silu", {x}, {}, site); }
inline Value sin(const Value& x, const Site& site = {}) { return call("sin", {x}, {}, site); }
inline Value sqrt(const Value& x, const Site& site = {}) { return call("sqrt", {x}, {}, site); }
inline Value tanh(const Value& x, const Site& site = {}) { return call("tanh", {x}, {}, site); }
inline Value gelu(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("gelu", {x}, attributes, site);
}
inline Value leaky_relu(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("leaky_relu", {x}, attributes, site);
}
inline Value softplus(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("softplus", {x}, attributes, site);
}
inline Value max(const Value& a, const Value& b, const Site& site = {}) {
  return call("max", {a, b}, {}, site);
}
inline Value min(const Value& a, const Value& b, const Site& site = {}) {
  return call("min", {a, b}, {}, site);
}
inline Value pow(const Value& a, const Value& b, const Site& site = {}) {
  return call("pow", {a, b}, {}, site);
}
Value max(const Value& a, Scalar b, const Site& site = {});
Value min(const Value& a, Scalar b, const Site& site = {});
Value pow(const Value& a, Scalar b, const Site& site = {});
inline Value where(const Value& condition, const Value& a, const Value& b, const Site& site = {}) {
  return call("where", {condition, a, b}, {}, site);
}

inline Value sum(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("sum", {x}, attributes, site);
}
inline Value mean(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("mean", {x}, attributes, site);
}
inline Value amax(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("amax", {x}, attributes, site);
}
inline Value amin(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("amin", {x}, attributes, site);
}
inline Value argmax(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("argmax", {x}, attributes, site);
}
inline Value softmax(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("softmax", {x}, attributes, site);
}
inline Value log_softmax(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("log_softmax", {x}, attributes, site);
}
inline Value layer_norm(const Value& x, const Value& weight = {}, const Value& bias = {},
                        const Attributes& attributes = {}, const Site& site = {}) {
  return call("layer_norm", {x, weight, bias}, attributes, site);
}
inline Value rms_norm(const Value& x, const Value& weight = {}, const Attributes& attributes = {},
                      const Site& site = {}) {
  return call("rms_norm", {x, weight}, attributes, site);
}

inline Value linear(const Value& x, const Value& weight, const Value& bias = {}, const Site& site = {}) {
  return call("linear", {x, weight, bias}, {}, site);
}
inline Value matmul(const Value& a, const Value& b, const Attributes& attributes = {},
                    const Site& site = {}) {
  return call("matmul", {a, b}, attributes, site);
}
inline Value conv2d(const Value& x, const Value& weight, const Value& bias = {},
                    const Attributes& attributes = {}, const Site& site = {}) {
  return call("conv2d", {x, weight, bias}, attributes, site);
}
inline Value avg_pool2d(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("avg_pool2d", {x}, attributes, site);
}
inline Value max_pool2d(const Value& x, const Attributes& attributes = {}, const Site& site = {}) {
  return call("max_pool2d", {x}, attributes, site);
}
inline Value attention(const Value& q, const Value& k, const Value& v, const Value& mask = {},
                       const Value& key_length = {}, const Attributes& attributes = {},
                       const Site& site = {}) {
  return call("attention", {q, k, v, mask, key_length}, attributes, site);
}
/// `attention` over caches of [blocks, key_heads, block_size, d]. Each row of `block_table` lists the blocks
/// of one sequence.
inline Value paged_attention(const Value& q, const Value& k, const Value& v, const Value& block_table,
                             const Value& key_length, const Value& query_length = {},
                             const Attributes& attributes = {}, const Site& site = {}) {
  return call("attention", {q, k, v, {}, key_length, query_length, block_table}, attributes, site);
}
inline Value embedding(const Value& indices, const Value& weight, const Attributes& attributes = {},
                       const Site& site = {}) {
  return call("embedding", {indices, weight}, attributes, site);
}
inline Value update_slice(const Value& x, const Value& part, const Value& start,
                          const Attributes& attributes = {}, const Site& site = {}) {
  return call("update_slice", {x, part, start}, attributes, site);
}
inline Value scatter(const Value& x, const Value& index, const Value& src, const Attributes& attributes = {},
                     const Site& site = {}) {
  return call("scatter", {x, index, src}, attributes, site);
}

inline Value cross_entropy(const Value& prediction, const Value& target, const Attributes& attributes = {},
                           const Site& site = {}) {
  return call("cross_entropy", {prediction, target}, attributes, site);
}
inline Value mse(const Value& prediction, const Value& target, const Attributes& attributes = {},
                 const Site& site = {}) {
  return call("mse", {prediction, target}, attributes, site);
}
inline Value smooth_l1(const Value& prediction, const Value& target, const Attributes& attributes = {},
                       const Site& site = {}) {
  return call("smooth_l1", {prediction, target}, attributes, site);
}

}  // namespace kiln
