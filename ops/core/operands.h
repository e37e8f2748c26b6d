#pragma once

// Checks and readings of an op's inputs and attributes that several families share.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <kiln/op.h>

namespace kiln::ops {

/// The type to compute in, for integers too: i32 or u32 for the short ones, and u32 for bool.
constexpr DType wide_type(DType type) {
  if (is_float(type) || size_of(type) >= 4) return compute_type(type);
  return is_signed(type) ? i32 : u32;
}
inline Expr widened(const Expr& x) { return cast(wide_type(x.type()), x); }
/// The type of a sum: as in PyTorch, integers and bool give 64 bits.
constexpr DType sum_type(DType type) { return is_float(type) || type == u64 ? type : i64; }

/// The attributes as the op sees them: checked, and with its defaults.
Attributes resolved(const OpDef& op, Attributes attributes);

/// Any type but bool.
void expect_number(const OpCall& call, const std::string& input);
/// A 32- or 64-bit integer type.
void expect_index(const OpCall& call, const std::string& input);
/// Throws unless `holds`. `wanted` follows "must be": "from 0 to 1".
void expect_attribute(const OpCall& call, const std::string& name, bool holds, const std::string& wanted);
/// The height's part (`number` 0) or the width's (1) of an attribute that is one integer or two. It must be
/// given, and be from `least` to `most`.
std::int64_t image_setting(const OpCall& call, const std::string& name, std::size_t number,
                           std::int64_t least, std::int64_t most);

/// `grad_out`, which must have the forward's type, a float one.
View grad_out(const OpCall& call, const TensorType& result);
/// An input of one element, at rank 0.
View scalar_input(const OpCall& call, const std::string& input);

/// An axis of `input`; a negative one counts from the end. At rank 0, as in PyTorch, 0 and -1 give 0.
std::size_t axis_of(const OpCall& call, const std::string& input, std::int64_t axis);
/// The same for each of the attribute `axes`, of which none may repeat.
std::vector<std::size_t> axes_of(const OpCall& call, const std::string& input);

/// The elements before the axis, along it and after it: three dimensions.
Dims around(const Dims& shape, std::size_t axis);
/// `dims` with another at `axis`. At rank 0 it is unchanged.
Dims replaced(Dims dims, std::size_t axis, const Expr& dim);

}  // namespace kiln::ops
