#include "tests/support/random_expressions.h"

#include <cmath>
#include <limits>

#include "ir/core/op.h"
#include "ir/text/print.h"
#include "tests/support/shrink.h"

namespace kiln::test {

namespace {

using ir::Form;
using ir::Op;

DType unsigned_like(DType type) {
  const std::size_t size = size_of(type);
  return size == 1 ? u8 : size == 2 ? u16 : size == 4 ? u32 : u64;
}

/// The bits of a named value as an unsigned integer, with 0 for any NaN.
std::string bits_of(const NamedValue& value) {
  if (value.type == boolean) return fill("u8(#0)", {value.name});
  return fill(is_float(value.type) ? "bitcast<#1>(isnan(#2(#0)) ? 0 : #0)" : "bitcast<#1>(#0)",
              {value.name, spell(unsigned_like(value.type)), value.type == f64 ? "f64" : "f32"});
}

bool gives_same_bits(const ir::OpInfo& op, DType type, Numerics numerics) {
  if (!is_float(type)) return true;
  if (op.op == Op::fma) return numerics.fused_fma;
  return numerics.exact_division || (op.op != Op::div && op.op != Op::sqrt);
}

template <class T, class Predicate>
std::vector<T> those(std::vector<T> items, Predicate wanted) {
  std::erase_if(items, [&](const T& item) { return !wanted(item); });
  return items;
}

}  // namespace

DType Dice::any_type() {
  return percent(70) ? number_type() : pick<DType>({boolean, boolean, i8, u8, i16, u16, f16, bf16});
}

DType Dice::number_type() {
  if (percent(50)) return favourite_;
  return percent(70) ? integer_type() : pick<DType>({f32, f32, f64});
}

DType Dice::integer_type() { return pick<DType>({u32, u32, u32, i32, i32, u64, i64}); }

Scalar Dice::value(DType type) {
  if (type == boolean) return percent(50);
  const int width = static_cast<int>(8 * size_of(type));
  if (percent(15)) return Scalar::from_bits(type, bits());
  if (percent(20)) {  // Around a power of two; of a float, the least and greatest bit patterns.
    const int power = pick<int>({0, width - 1, width - 1, width / 2, between(0, width - 1)});
    return Scalar::from_bits(type, (std::uint64_t{1} << power) - static_cast<std::uint64_t>(between(-1, 2)));
  }
  if (!is_float(type)) return Scalar(between(is_signed(type) ? -9 : 0, percent(70) ? 9 : 70)).cast(type);
  if (percent(4)) return Scalar(std::numeric_limits<double>::quiet_NaN()).cast(type);
  if (percent(75)) return Scalar(between(-400, 400) / pick<double>({2, 64, 97})).cast(type);
  const double edge =
      pick<double>({0, 0.5, 1, 255.5, 65504, 65520, 0x1p-14, 0x1p-24, 0x1p-126, 0x1p23, 0x1p31, 0x1p32,
                    0x1p63, 0x1p64, 0x1.fffffep127, std::numeric_limits<double>::infinity()});
  return Scalar(percent(50) ? edge : -edge).cast(type);
}

std::string fill(std::string_view pattern, std::initializer_list<std::string> parts) {
  std::string text;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '#') {
      text += std::data(parts)[pattern[++i] - '0'];
    } else {
      text += pattern[i];
    }
  }
  return text;
}

std::string spell(DType type) { return std::string(name_of(type)); }

std::string NamedArray::declaration(const std::string& access) const {
  std::string shape;
  for (const std::string& dim : dims) shape += (shape.empty() ? "" : ", ") + dim;
  return fill("#0: #1#2[#3]", {name, access, spell(type), shape});
}

void RandomExpressions::give(const NamedArray& buffer) {
  Shape shape;
  for (const std::string& dim : buffer.dims)
    shape.push_back(sizes.contains(dim) ? sizes.at(dim) : std::stoi(dim));
  const Tensor tensor(buffer.type, shape);
  // A large buffer repeats itself, since drawing a value takes longer than anything that is done with it.
  constexpr std::size_t period = 751;
  for (std::size_t i = 0; i < tensor.size(); ++i)
    tensor.set(i, i < period ? dice_.value(buffer.type) : tensor.get(i - period));
  arguments.push_back({buffer.name, tensor});
}

std::string RandomExpressions::any(DType type, Demand demand) {
  const bool stops = demand.depth <= 0 || dice_.percent(12);
  return shrinkable(stops ? leaf(type, demand) : compound(type, demand), spell(type) + "(1)");
}

std::string RandomExpressions::literal(DType type) {
  const std::string text = ir::print(ir::constant(dice_.value(type)));
  return tame(type, text.ends_with(')') ? text : fill("#0(#1)", {spell(type), text}));
}

std::string RandomExpressions::tame(DType type, const std::string& text) const {
  if (numerics_.keeps_subnormals || (type != f32 && type != f64)) return text;
  return fill("(#0 + 1e-20 - 1e-20)", {text});
}

std::string RandomExpressions::converted(DType to, DType from, const std::string& text) const {
  if (!numerics_.keeps_subnormals && is_float(from) && !is_arithmetic(from)) {
    return fill("#0(#1)", {spell(to), tame(f32, fill("f32(#0)", {text}))});
  }
  return tame(to, fill("#0(#1)", {spell(to), text}));
}

std::string RandomExpressions::leaf(DType type, Demand demand) {
  const auto usable =
      those(values, [&](const NamedValue& value) { return value.uniform || !demand.uniform; });
  const auto same = those(usable, [&](const NamedValue& value) { return value.type == type; });
  if (dice_.percent(20)) return literal(type);
  if (!same.empty() && dice_.percent(80)) return dice_.pick(same).name;
  // The latest values come from data, where the first are small ids.
  const int last = static_cast<int>(usable.size()) - 1;
  const NamedValue other = usable[dice_.between(dice_.percent(60) ? std::max(last - 3, 0) : 0, last)];
  return converted(type, other.type, other.name);
}

std::string RandomExpressions::compound(DType type, Demand demand) {
  const bool is_number = is_arithmetic(type) && type != boolean;
  if (type == boolean && dice_.percent(70)) return condition(demand);
  if (type == u32 && dice_.percent(15)) return affine(demand.uniform);
  if (is_number && demand.collectives && dice_.percent(8)) return collective(type, demand);
  if (is_number && demand.atomics && dice_.percent(6)) return atomic(type, demand);
  if (is_arithmetic(type) && dice_.percent(60)) return operation(type, demand);
  if (dice_.percent(40)) return load(type, demand);
  if (dice_.percent(35)) {
    return fill("(#0 ? #1 : #2)", {any(boolean, demand.deeper()), any(type, demand.conditional()),
                                   any(type, demand.conditional())});
  }
  if (type != boolean && dice_.percent(20)) return reinterpretation(type, demand);
  const DType from = dice_.any_type();
  return converted(type, from, any(from, demand.deeper()));
}

std::string RandomExpressions::condition(Demand demand) {
  const std::string comparison = dice_.word({"<", "<", "<=", ">", ">=", "==", "!="});
  if (dice_.percent(5)) return fill("isnan(#0)", {any(dice_.pick<DType>({f32, f64}), demand.deeper())});
  if (dice_.percent(45)) {
    return fill(dice_.percent(75) ? "(#0 #1 #2)" : "(i32(#0) #1 i32(#2))",
                {affine(demand.uniform), comparison, affine(demand.uniform || dice_.percent(60), 1)});
  }
  const DType type = dice_.number_type();
  return fill("(#0 #1 #2)", {any(type, demand.deeper()), comparison, any(type, demand.deeper())});
}

std::string RandomExpressions::operation(DType type, Demand demand) {
  if (is_float(type) && numerics_.keeps_subnormals &&
      dice_.percent(10)) {  // What a compiler would like to fuse.
    return fill(dice_.word({"(#0 * #1 + #2)", "(#2 - #0 * #1)"}),
                {leaf(type, demand), leaf(type, demand), any(type, demand.deeper())});
  }
  if (is_integer(type) && dice_.percent(10)) {  // What it would like to turn into shifts and products.
    return fill(dice_.word({"(#0 / #1)", "(#0 / #1)", "(#0 % #1)", "(#0 * #1)", "ceil_div(#0, #1)"}),
                {any(type, demand.deeper()),
                 fill("#0(#1)", {spell(type), dice_.word({"2", "4", "16", "256", "3", "7", "10"})})});
  }
  // Math functions expand to long code, and so are kept rare.
  const bool is_math = is_float(type) && is_exact() && dice_.percent(7);
  const auto operands_of = [&](const ir::OpInfo& op) { return ir::is_dot4(op.op) ? u32 : type; };
  std::vector<ir::OpInfo> ops;
  for (const ir::OpInfo& op : ir::all_ops()) {
    const bool is_candidate =
        is_math ? op.form == Form::math
                : op.form == Form::function || op.form == Form::prefix || op.form == Form::infix;
    if (!is_candidate || !op.accepts(operands_of(op)) || op.result(operands_of(op)) != type) continue;
    if (gives_same_bits(op, type, numerics_)) ops.insert(ops.end(), op.form == Form::infix ? 2 : 1, op);
  }
  const ir::OpInfo op = dice_.pick(ops);
  const std::string name(op.name);
  type = operands_of(op);
  std::string text = any(type, demand.deeper());
  if (op.form == Form::prefix) return fill("(#0#1)", {name, text});
  const Demand rest = ir::is_lazy(op.op) ? demand.conditional() : demand.deeper();
  if (op.form == Form::infix && dice_.percent(15))
    return tame(type, fill("(#0 #1 #2)", {text, name, literal(type)}));
  if (op.form == Form::infix) return tame(type, fill("(#0 #1 #2)", {text, name, any(type, rest)}));
  for (int i = 1; i < op.arity; ++i) text += ", " + any(type, rest);
  return tame(type, fill("#0(#1)", {name, text}));
}

/// Logic on the sign of a float that is also computed with. An input's NaN must keep its bits.
std::string RandomExpressions::sign_trick(const NamedArray& input, Demand demand) {
  const std::string sign = input.type == f32 ? "u32(0x80000000)" : "u64(0x8000000000000000)";
  return fill(
      dice_.word({"((bitcast<#0>(#1) ^ #2) + #0(#1 + 1 > 0.5))", "((bitcast<#0>(#1) & ~#2) + #0(#1 * 2 > 1))",
                  "((bitcast<#0>(#1) | #2) + #0(#1 - 1 > 0.5))"}),
      {spell(unsigned_like(input.type)),
       fill("#0[#1 % #2#3]",
            {input.name, affine(demand.uniform), input.dims[0], input.dims.size() > 1 ? ", 0" : ""}),
       sign});
}

std::string RandomExpressions::reinterpretation(DType type, Demand demand) {
  const auto inputs = those(arrays, [&](const NamedArray& array) {
    return array.is_input && (array.type == f32 || array.type == f64) && size_of(array.type) == size_of(type);
  });
  if (!inputs.empty() && dice_.percent(60))
    return tame(type, fill("bitcast<#0>(#1)", {spell(type), sign_trick(dice_.pick(inputs), demand)}));
  const auto same_size = those(values, [&](const NamedValue& value) {
    return size_of(value.type) == size_of(type) && (value.uniform || !demand.uniform);
  });
  const std::string bits = same_size.empty() || dice_.percent(50) ? any(unsigned_like(type), demand.deeper())
                                                                  : bits_of(dice_.pick(same_size));
  return tame(type, fill("bitcast<#0>(#1)", {spell(type), bits}));
}

std::string RandomExpressions::load(DType type, Demand demand) {
  const auto usable =
      those(arrays, [&](const NamedArray& array) { return array.uniform || !demand.uniform; });
  if (usable.empty()) return leaf(type, demand);
  const NamedArray array = dice_.pick(usable);
  std::string text;
  if (!array.guard.empty()) {
    text = fill("(#0 ? #1 : #2)", {array.guard, element(array, demand.conditional()), literal(array.type)});
  } else if (array.own.empty() && array.dims.size() == 1 && array.dims[0] != "room" && dice_.percent(50)) {
    text = fill(dice_.word({"(#0 < #1 ? #2[#0] : #3)", "(#0 >= #1 ? #3 : #2[#0])",
                            "(i32(#0) >= 0 && i32(#0) < i32(#1) ? #2[i32(#0)] : #3)"}),
                {affine(demand.uniform), array.dims[0], array.name, literal(array.type)});
  } else {
    text = element(array, demand.deeper());
  }
  text = tame(array.type, text);
  return array.type == type ? text : converted(type, array.type, text);
}

std::string RandomExpressions::element(const NamedArray& array, Demand demand) {
  std::string indices;
  for (std::size_t i = 0; i < array.dims.size(); ++i) {
    if (i > 0) indices += ", ";
    indices += array.own.empty() || array.own[i].empty() ? index(array.dims[i], demand) : array.own[i];
  }
  return fill("#0[#1]", {array.name, indices});
}

std::string RandomExpressions::index(const std::string& dim, Demand demand) {
  const auto known = those(values, [&](const NamedValue& value) {
    return value.below == dim && (value.uniform || !demand.uniform);
  });
  std::string text;
  if (dim == "room") {
    text = roomy_index(demand.uniform);
  } else if (!known.empty() && dice_.percent(80)) {
    text = fill(dice_.word({"#0", "#0", "#0", "#1 - 1 - u32(#0)"}), {dice_.pick(known).name, dim});
  } else if (dice_.percent(25)) {
    text = fill("#0 % #1", {dice_.number(0, 9), dim});
  } else if (dice_.percent(60)) {
    text = fill(dice_.word({"#0 % #1", "min(#0, #1 - 1)", "#0 & (#1 - 1)"}), {affine(demand.uniform), dim});
  } else {
    const DType type = dice_.integer_type();
    text = fill(is_signed(type) ? "clamp(#0, 0, #2(#1) - 1)" : "#0 % #2(#1)",
                {any(type, demand.deeper()), dim, spell(type)});
  }
  return shrinkable(text, "0");
}

/// In bounds only because of the values that the params happen to have, so its check cannot be proven away.
std::string RandomExpressions::roomy_index(bool uniform) {
  // `me` is below 3,072 and the terms below 192; they are scaled by at most 5, and the offset is at most
  // 150.
  const auto terms = those(values, [&](const NamedValue& value) {
    return !value.below.empty() && value.name != "me" &&
           (value.name != "local_index" || invocations <= 192) && (value.uniform || !uniform);
  });
  const bool has_me = !uniform && !terms.empty() && dice_.percent(40);
  std::string text = dice_.word({"0", "1", "3", "m", "n"}) + (has_me ? " + me" : "");
  for (int i = has_me ? 1 : dice_.between(1, 3); i > 0 && !terms.empty(); --i) {
    const std::string term = dice_.percent(50) ? terms.back().name : dice_.pick(terms).name;
    text +=
        fill(dice_.word({" + u32(#0)", " + u32(#0)", " + u32(#0) * m", " + 4 * u32(#0)", " + u32(#0) / 2"}),
             {term});
  }
  return fill(dice_.word({"#0", "#0", "#0", "room - 1 - (#0)", "i64(#0)"}), {text});
}

std::string RandomExpressions::affine(bool uniform, int depth) {
  if (depth == 0 || dice_.percent(25)) {
    const auto atoms = those(
        values, [&](const NamedValue& value) { return value.type == u32 && (value.uniform || !uniform); });
    // The latest names are the counters and guarded indices, which matter most.
    const int last = static_cast<int>(atoms.size()) - 1;
    return atoms[dice_.between(dice_.percent(40) ? std::max(last - 2, 0) : 0, last)].name;
  }
  if (dice_.percent(35)) {
    return fill(
        dice_.word({"(#0 + #1)", "(#0 + #1)", "(#0 - #1)", "(#0 * #1)", "min(#0, #1)", "max(#0, #1)"}),
        {affine(uniform, depth - 1), affine(uniform || dice_.percent(50), depth - 1)});
  }
  const std::string number = dice_.percent(88)
                                 ? dice_.word({"1", "1", "2", "3", "4", "7", "8", "16", "31", "64"})
                                 : dice_.word({"0", "0x7ffffffd", "0x80000000", "0xfffffffb", "0xffffffff"});
  return fill(dice_.word({"(#0 + #1)", "(#0 + #1)", "(#0 - #1)", "(#0 - #1)", "(#1 - #0)", "(#0 * #1)",
                          "(#0 / #1)", "(#0 % #1)", "(#0 & #1)", "(#0 ^ #1)", "(#0 >> #1)", "(#0 << #1)"}),
              {affine(uniform, depth - 1), number});
}

/// On the invocation's own element, so that the old value does not depend on any order.
std::string RandomExpressions::atomic(DType type, Demand demand) {
  const auto usable = those(arrays, [](const NamedArray& array) { return array.takes_atomics; });
  if (usable.empty()) return operation(type, demand);
  const NamedArray array = dice_.pick(usable);
  const std::string call =
      dice_.word({"add(#0, #1)", "min(#0, #1)", "max(#0, #1)", "and(#0, #1)", "or(#0, #1)", "xor(#0, #1)",
                  "exchange(#0, #1)", "compare_exchange(#0, #2, #1)"});
  return converted(type, array.type,
                   "atomic_" + fill(call, {element(array, demand.deeper()), any(array.type, demand.deeper()),
                                           dice_.number(0, 2)}));
}

std::string RandomExpressions::collective(DType type, Demand demand) {
  int run = 1 << dice_.between(0, 6);
  while (invocations % run != 0) run /= 2;
  const std::string width = !demand.uniform && dice_.percent(50) ? ", " + std::to_string(run) : "";
  // An operand may vary even where the result may not; with no marks, shrinking cannot lift it out.
  Demand inner = demand.deeper();
  inner.uniform = false;
  const std::string operand = demand.uniform ? without_marks(any(type, inner)) : any(type, inner);
  if (demand.uniform || dice_.percent(50)) {
    return fill("workgroup_#0(#1#2)", {dice_.word({"sum", "min", "max"}), operand, width});
  }
  if (dice_.percent(50)) return fill("workgroup_scan(#0#1)", {operand, width});
  return fill("workgroup_shuffle(#0, #1#2)", {operand, any(u32, inner), width});
}

std::string RandomExpressions::digest(const NamedValue& value) {
  return fill(size_of(value.type) == 8 ? "(u32(#0) ^ u32(#0 >> 32) * 3)" : "u32(#0)", {bits_of(value)});
}

}  // namespace kiln::test
