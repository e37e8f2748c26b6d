#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <mlir/IR/Location.h>
#include <mlir/IR/Value.h>

#include <kiln/scalar.h>

#include "backends/mlir/machine.h"
#include "ir/core/expr.h"

namespace mlir {
class OpBuilder;
}

namespace kiln::codegen {

using mlir::Type;
using mlir::Value;

enum class Odds : std::uint8_t { even, likely, unlikely };

enum class Compare : std::uint8_t { eq, ne, slt, sle, sgt, sge, ult, ule, ugt, uge };
/// The predicate for one of the language's comparisons on integers or bools of `type`.
Compare predicate(ir::Op op, DType type);

/// Writes MLIR's `llvm` dialect, with structured control flow. Its users need not include the dialect, which
/// is slow to compile. Unless said otherwise, an operation takes scalars or vectors alike.
///
/// A `bool` is an i1 in a register and an i8 in memory. f16 and bf16 values are their bits, as i16.
class LlvmBuilder {
 public:
  using Body = std::function<void()>;

  explicit LlvmBuilder(Unit& unit);
  LlvmBuilder(const LlvmBuilder&) = delete;
  LlvmBuilder& operator=(const LlvmBuilder&) = delete;
  ~LlvmBuilder();

  /// For operations of other dialects.
  mlir::OpBuilder& raw();
  /// The one that is being written.
  const mlir::Block* block() const;

  // Line information. These do nothing unless the unit has it.
  /// What follows comes from there. A function that is begun with no place has no line information.
  void locate(ir::Span where);
  mlir::Location location() const { return location_; }
  /// A value keeps the first name that it is given.
  void name(Value value, const std::string& name);
  void name(Value value, ir::Op id, unsigned axis);

  // Types.
  Type type(DType type);
  Type memory_type(DType type);
  Type integer(unsigned bits);
  Type pointer(unsigned address_space = 0);
  /// `element` itself if `lanes` is 0.
  Type vector(Type element, unsigned lanes);
  /// 0 for a scalar.
  static unsigned lanes_of(Type type);
  static Type element_of(Type type);
  /// `element`, in as many lanes as `shape` has.
  Type like(Type element, Value shape) { return vector(element, lanes_of(shape.getType())); }

  // Functions, which return nothing.
  struct Parameter {
    Type type;
    bool noalias = false;
  };
  /// Defines a function, whose `body` gets the arguments, and returns the `llvm.func`.
  mlir::Operation* function(const std::string& name, const std::vector<Parameter>& parameters, bool exported,
                            const std::function<void(const std::vector<Value>&)>& body);
  /// The functions that follow are for this processor, whatever the module's is.
  void use_processor(const Machine& machine);
  void return_if(Value condition);
  void call(mlir::Operation* function, const std::vector<Value>& arguments);
  /// Calls a function from elsewhere, whose result has the type of its first argument.
  Value call_library(const std::string& name, const std::vector<Value>& arguments);
  /// Calls an LLVM intrinsic, named without its type suffix. `result` is null for none.
  Value intrinsic(const std::string& name, Type result, const std::vector<Value>& arguments);

  /// Assembly, as for LLVM's `asm`. Its results have one type; only `is_volatile` keeps it in
  /// place.
  std::vector<Value> assembly(const std::string& text, const std::string& constraints, Type type,
                              unsigned results, const std::vector<Value>& arguments,
                              bool is_volatile = false);
  /// The address of a new u32 of the module's own, which starts as 0.
  Value global_word(const std::string& name);

  // Constants.
  Value constant(Scalar value, unsigned lanes = 0);
  /// An integer of `type`, in every lane.
  Value number(Type type, std::int64_t value);
  /// The vector 0, stride, 2 * stride, ...
  Value ramp(Type element, unsigned lanes, std::int64_t stride);
  Value zero(Type type);

  // Integers. They wrap.
  Value add(Value a, Value b);
  Value sub(Value a, Value b);
  Value mul(Value a, Value b);
  Value udiv(Value a, Value b);
  Value urem(Value a, Value b);
  Value bit_and(Value a, Value b);
  Value bit_or(Value a, Value b);
  Value bit_not(Value a);
  Value add(Value a, std::int64_t b) { return b == 0 ? a : add(a, number(a.getType(), b)); }
  Value mul(Value a, std::int64_t b) { return b == 1 ? a : mul(a, number(a.getType(), b)); }
  Value compare(Compare how, Value a, Value b);
  /// Truncates or extends each lane to `element`.
  Value resize(Value value, Type element, bool is_signed = false);

  Value select(Value condition, Value a, Value b);
  Value bitcast(Value value, Type type);
  /// One operation of the lowered language (passes/pipeline.h). `from` is the last operand's type.
  Value compute(ir::Op op, DType to, DType from, const std::vector<Value>& operands);

  // Vectors.
  Value splat(Value scalar, unsigned lanes);
  Value extract(Value vector, Value lane);
  Value insert(Value vector, Value scalar, Value lane);
  /// Lane i of the result is lane picks[i] of `a` followed by `b`.
  Value shuffle(Value a, Value b, const std::vector<int>& picks);

  // Memory. An alignment is in bytes.
  /// Room on the stack for the whole of the function's run.
  Value stack(Type type, std::uint64_t count = 1, unsigned alignment = 0);
  /// The address of element `index`, which is signed. A vector of indices gives a vector of addresses.
  Value offset(Value address, Type element, Value index);
  Value offset(Value address, Type element, std::int64_t index);
  Value load(Type type, Value address, unsigned alignment = 0);
  /// Loads a u32 that other threads may be changing, each time that it is reached.
  Value poll(Value address);
  void store(Value value, Value address, unsigned alignment = 0);
  /// A store that goes past the caches. Other threads are sure to see it only after a fence.
  void stream(Value value, Value address, unsigned alignment);
  Value is_aligned(Value address, unsigned alignment);
  /// These two leave alone the memory of lanes that are masked off, which load as 0.
  Value masked_load(Type type, Value address, Value mask, unsigned alignment);
  void masked_store(Value value, Value address, Value mask, unsigned alignment);
  Value freeze(Value value);
  Value gather(Type type, Value addresses, unsigned alignment);
  void scatter(Value value, Value addresses, unsigned alignment);
  Value to_memory(Value value, DType type);
  Value from_memory(Value value, DType type);
  /// One of the language's atomics on a scalar, with relaxed order. Returns the old value.
  Value atomic(ir::Op op, DType type, Value address, const std::vector<Value>& operands,
               const std::string& scope = {});

  // Control flow, on scalar conditions.
  void if_(Value condition, const Body& then, const Body& otherwise = {}, Odds odds = Odds::even);
  Value choose(Value condition, const std::function<Value()>& then, const std::function<Value()>& otherwise,
               Odds odds = Odds::even);
  /// Runs `body` again while it returns true.
  void repeat(const std::function<Value()>& body);
  /// The language's `for`: `step` is positive, and the counter never wraps. `body` returns null, or whether
  /// to stop after this trip.
  void for_(Value lo, Value hi, Value step, bool is_signed, const std::function<Value(Value)>& body);
  /// For a u32 counter from 0 up to `count`, which is positive.
  void times(std::uint32_t count, const std::function<void(Value)>& body);

 private:
  template <class Operation, class... Args>
  Operation make(Args&&... args);
  Value cast(DType to, DType from, Value value);
  Value float_to_integer(DType to, DType from, Value value);
  Value compute_float(ir::Op op, const std::vector<Value>& operands);
  Value unfused_fma(Value a, Value b, Value c);
  Value compute_integer(ir::Op op, DType type, const std::vector<Value>& operands);
  /// Gives the function a scope in the line information, if it has a place.
  void describe(mlir::Operation* function, const std::string& name);
  mlir::Block* new_block(const std::vector<Type>& arguments = {});
  void branch(Value condition, mlir::Block* taken, mlir::Block* other, Odds odds);

  Unit& unit_;
  std::unique_ptr<mlir::OpBuilder> builder_;
  mlir::Region* region_ = nullptr;
  std::string processor_, features_;  ///< Of new functions; empty for the module's.
  bool has_fma_ = true;
  ir::Span where_;
  mlir::Location location_;
  mlir::Attribute compile_unit_, scope_;  ///< The second is that of the function being written.
};

}  // namespace kiln::codegen
