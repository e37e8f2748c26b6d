// The language's arithmetic in the `llvm` dialect. No fast-math flag is ever set.

#include <cmath>

#include "backends/mlir/dot_products.h"
#include "backends/mlir/llvm_dialect.h"
#include "ir/support/messages.h"

namespace kiln::codegen {

using ir::Op;

namespace {

[[noreturn]] void not_lowered(Op op) {
  ir::bug("`" + std::string(ir::info(op).name) + "` reached a back end");
}

}  // namespace

Compare predicate(Op op, DType type) {
  const bool sign = is_signed(type);
  switch (op) {
    case Op::eq: return Compare::eq;
    case Op::ne: return Compare::ne;
    case Op::lt: return sign ? Compare::slt : Compare::ult;
    case Op::le: return sign ? Compare::sle : Compare::ule;
    case Op::gt: return sign ? Compare::sgt : Compare::ugt;
    case Op::ge: return sign ? Compare::sge : Compare::uge;
    default: not_lowered(op);
  }
}

Value LlvmBuilder::add(Value a, Value b) { return make<LLVM::AddOp>(a, b); }
Value LlvmBuilder::sub(Value a, Value b) { return make<LLVM::SubOp>(a, b); }
Value LlvmBuilder::mul(Value a, Value b) { return make<LLVM::MulOp>(a, b); }
Value LlvmBuilder::udiv(Value a, Value b) { return make<LLVM::UDivOp>(a, b); }
Value LlvmBuilder::urem(Value a, Value b) { return make<LLVM::URemOp>(a, b); }
Value LlvmBuilder::bit_and(Value a, Value b) { return make<LLVM::AndOp>(a, b); }
Value LlvmBuilder::bit_or(Value a, Value b) { return make<LLVM::OrOp>(a, b); }
Value LlvmBuilder::bit_not(Value a) { return make<LLVM::XOrOp>(a, number(a.getType(), -1)); }
Value LlvmBuilder::select(Value condition, Value a, Value b) { return make<LLVM::SelectOp>(condition, a, b); }

Value LlvmBuilder::compare(Compare how, Value a, Value b) {
  using P = LLVM::ICmpPredicate;
  constexpr std::array predicates = {P::eq,  P::ne,  P::slt, P::sle, P::sgt,
                                     P::sge, P::ult, P::ule, P::ugt, P::uge};
  return make<LLVM::ICmpOp>(predicates.at(static_cast<std::size_t>(how)), a, b);
}

Value LlvmBuilder::resize(Value value, Type element, bool is_signed) {
  const unsigned from = element_of(value.getType()).getIntOrFloatBitWidth();
  const unsigned to = element.getIntOrFloatBitWidth();
  if (to == from) return value;
  if (to < from) return make<LLVM::TruncOp>(like(element, value), value);
  if (is_signed) return make<LLVM::SExtOp>(like(element, value), value);
  return make<LLVM::ZExtOp>(like(element, value), value);
}

Value LlvmBuilder::bitcast(Value value, Type type) {
  return value.getType() == type ? value : make<LLVM::BitcastOp>(type, value);
}

Value LlvmBuilder::compute(Op op, DType to, DType from, const std::vector<Value>& operands) {
  switch (op) {
    case Op::select: return select(operands[0], operands[1], operands[2]);
    case Op::bitcast: return bitcast(operands[0], like(type(to), operands[0]));
    case Op::cast: return cast(to, from, operands[0]);
    default: return is_float(from) ? compute_float(op, operands) : compute_integer(op, from, operands);
  }
}

Value LlvmBuilder::cast(DType to, DType from, Value value) {
  if (to == from) return value;
  const Type result = like(type(to), value);
  const Type half = like(builder_->getF16Type(), value);
  if (from == f16) return make<LLVM::FPExtOp>(result, bitcast(value, half));
  if (to == f16) return bitcast(make<LLVM::FPTruncOp>(half, value), result);
  if (to == boolean) return compute(Op::ne, boolean, from, {value, zero(value.getType())});
  if (is_float(from)) {
    if (!is_float(to)) return float_to_integer(to, from, value);
    if (to == f64) return make<LLVM::FPExtOp>(result, value);
    return make<LLVM::FPTruncOp>(result, value);
  }
  if (!is_float(to)) return resize(value, type(to), is_signed(from));
  if (is_signed(from)) return make<LLVM::SIToFPOp>(result, value);
  return make<LLVM::UIToFPOp>(result, value);
}

// LLVM's saturating intrinsics mean the same, but x86 does them one lane at a time.
Value LlvmBuilder::float_to_integer(DType to, DType from, Value value) {
  const Type result = like(type(to), value);
  const unsigned lanes = lanes_of(result);
  const int bits = static_cast<int>(size_of(to)) * 8 - (is_signed(to) ? 1 : 0);
  const double past_top = std::ldexp(1.0, bits);
  const double bottom = is_signed(to) ? -past_top : 0;
  const auto test = [&](Op op, double bound) {
    return compute_float(op, {value, constant(Scalar(bound).cast(from), lanes)});
  };
  const auto saturated = [&](double bound) { return constant(Scalar(bound).cast(to), lanes); };
  Value exact =
      is_signed(to) ? Value(make<LLVM::FPToSIOp>(result, value)) : make<LLVM::FPToUIOp>(result, value);
  exact = select(test(Op::gt, bottom), exact, zero(result));
  exact = select(test(Op::le, bottom), saturated(bottom), exact);
  return select(test(Op::ge, past_top), saturated(past_top), exact);
}

Value LlvmBuilder::compute_float(Op op, const std::vector<Value>& operands) {
  using P = LLVM::FCmpPredicate;
  const Value a = operands.front();
  const Value b = operands.back();
  const auto call = [&](const char* name) { return intrinsic(name, a.getType(), operands); };
  switch (op) {
    case Op::neg: return make<LLVM::FNegOp>(a);
    case Op::add: return make<LLVM::FAddOp>(a, b);
    case Op::sub: return make<LLVM::FSubOp>(a, b);
    case Op::mul: return make<LLVM::FMulOp>(a, b);
    case Op::div: return make<LLVM::FDivOp>(a, b);
    case Op::eq: return make<LLVM::FCmpOp>(P::oeq, a, b);
    case Op::ne: return make<LLVM::FCmpOp>(P::une, a, b);
    case Op::lt: return make<LLVM::FCmpOp>(P::olt, a, b);
    case Op::le: return make<LLVM::FCmpOp>(P::ole, a, b);
    case Op::gt: return make<LLVM::FCmpOp>(P::ogt, a, b);
    case Op::ge: return make<LLVM::FCmpOp>(P::oge, a, b);
    case Op::min: return call("llvm.minimum");
    case Op::max: return call("llvm.maximum");
    case Op::abs: return call("llvm.fabs");
    case Op::sqrt: return call("llvm.sqrt");
    case Op::fma: return has_fma_ ? call("llvm.fma") : unfused_fma(a, operands[1], b);
    case Op::floor: return call("llvm.floor");
    case Op::ceil: return call("llvm.ceil");
    case Op::trunc: return call("llvm.trunc");
    case Op::round: return call("llvm.roundeven");
    default: not_lowered(op);
  }
}

Value LlvmBuilder::compute_integer(Op op, DType type, const std::vector<Value>& operands) {
  const Value a = operands.front();
  const Value b = operands.back();
  const bool sign = is_signed(type);
  if (ir::is_comparison(op)) return compare(predicate(op, type), a, b);
  switch (op) {
    case Op::neg: return sub(zero(a.getType()), a);
    case Op::logical_not:
    case Op::bit_not: return bit_not(a);
    case Op::add: return add(a, b);
    case Op::sub: return sub(a, b);
    case Op::mul: return mul(a, b);
    case Op::div: return sign ? make<LLVM::SDivOp>(a, b) : udiv(a, b);
    case Op::rem: return sign ? make<LLVM::SRemOp>(a, b) : urem(a, b);
    case Op::shl: return make<LLVM::ShlOp>(a, b);
    case Op::shr: return sign ? Value(make<LLVM::AShrOp>(a, b)) : make<LLVM::LShrOp>(a, b);
    case Op::bit_and: return bit_and(a, b);
    case Op::bit_or: return bit_or(a, b);
    case Op::bit_xor: return make<LLVM::XOrOp>(a, b);
    case Op::min: return intrinsic(sign ? "llvm.smin" : "llvm.umin", a.getType(), operands);
    case Op::max: return intrinsic(sign ? "llvm.smax" : "llvm.umax", a.getType(), operands);
    case Op::abs: return sign ? intrinsic("llvm.abs", a.getType(), {a, constant(false)}) : a;
    case Op::clz: return intrinsic("llvm.ctlz", a.getType(), {a, constant(false)});
    case Op::popcount: return intrinsic("llvm.ctpop", a.getType(), operands);
    case Op::dot4_i8:
    case Op::dot4_u8:
    case Op::dot4_u8_i8: return call_library(dot4_placeholder(op, lanes_of(a.getType())), operands);
    case Op::mul_hi: {
      const unsigned bits = static_cast<unsigned>(size_of(type)) * 8;
      const Value product = mul(resize(a, integer(2 * bits), sign), resize(b, integer(2 * bits), sign));
      return resize(make<LLVM::LShrOp>(product, number(product.getType(), bits)), integer(bits));
    }
    default: not_lowered(op);
  }
}

}  // namespace kiln::codegen
