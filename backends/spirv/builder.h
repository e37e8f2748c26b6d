#pragma once

// MLIR's `spirv` dialect, whose headers are slow to compile, is included by builder.cpp alone.

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <mlir/IR/Value.h>

#include "backends/mlir/unit.h"
#include "backends/spirv/shader.h"

namespace kiln::spirv {

using mlir::Value;

/// What an entry point does with a storage buffer.
enum class BufferUse : std::uint8_t {
  read,
  write,
  exchange,  ///< It writes, and its invocations may see each other's writes after a barrier.
};

struct Member {
  std::string name;
  DType type;
  std::uint32_t offset;
};

enum class BuiltIn : std::uint8_t { local_id, group_id, local_index, subgroup_id, subgroup_size, lane };

/// What an array in a buffer or in shared memory is made of: scalars, or vectors of up to four.
struct Element {
  DType type;
  unsigned width = 1;
};

/// Writes one `spirv.module`, an entry point at a time, and declares the capabilities that its code uses.
///
/// Integers have no sign. A value of an 8- or 16-bit type, f16 and bf16 included, is its bits, zero-extended
/// to 32. So it is in private memory too; in buffers and shared memory it is packed, and a `bool` is a byte.
class Builder {
 public:
  using Body = std::function<void()>;

  Builder(codegen::Unit& unit, const Profile& profile);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  const Profile& profile() const;

  /// Cooperative matrices need it. Call it before the first entry point.
  void use_vulkan_memory_model();

  /// Runs `body` to fill an entry point, and returns the depth to which it nested branches and loops.
  int entry_point(const std::string& name, const std::array<std::uint32_t, 3>& workgroup, const Body& body);
  /// Ends the module, verifies it, and returns the features that it needs.
  std::set<Feature> finish();
  std::vector<std::uint32_t> serialize() const;

  // Line information. These do nothing unless the unit has it.
  /// What follows comes from there.
  void locate(ir::Span where);
  /// A value keeps the first name that it is given.
  void name(Value value, const std::string& name);
  void name(Value value, ir::Op id, unsigned axis);

  /// Runs `make` at the start of the entry point, so that its value can be used anywhere.
  Value hoist(const std::function<Value()>& make);

  Value constant(Scalar value);
  Value word(std::uint32_t value) { return constant(value); }
  /// The dialect's operation of that name, such as "IAdd" or "GL.Sqrt". Float arithmetic is `no_contraction`.
  Value op(std::string_view name, DType result, const std::vector<Value>& operands);
  /// The high half of the product of two 32-bit integers.
  Value mul_hi(bool is_signed, Value a, Value b);
  Value dot4(ir::Op op, Value a, Value b);
  /// The value of a 64-bit type that has these halves.
  Value join_words(DType type, Value low, Value high);
  Value built_in(BuiltIn which, unsigned axis = 0);
  /// What another lane of the subgroup has: lane `source`, or if it `flips`, this one's `^ source`.
  Value shuffle(Value value, Value source, bool flips);

  // These return pointers. Any text will do as a name.
  Value variable_for(Value value);
  /// This and the next two are arrays, for `element`.
  Value private_array(DType type, std::uint32_t size);
  Value shared_array(std::string_view name, Element element, std::uint32_t size);
  /// One that `is_aliased` is written, and has the binding of another.
  Value buffer(std::string_view name, Element element, std::uint32_t binding, BufferUse use,
               bool is_aliased = false);
  /// A struct, for `member`.
  Value push_constants(std::span<const Member> members);

  /// Of an array or of a vector.
  Value element(Value array, Value index);
  Value member(Value block, std::uint32_t number);
  Value load(DType type, Value pointer);
  void store(Value pointer, Value value);
  /// These two take all the components of an Element at once.
  std::vector<Value> load_all(DType type, Value pointer);
  void store_all(Value pointer, std::vector<Value> values);
  /// A relaxed atomic, by the dialect's name for it. Gives the old value.
  Value atomic(std::string_view name, Value pointer, Value value);
  /// Loads a word that other invocations may be changing.
  Value poll(Value pointer);
  Value compare_exchange(Value pointer, Value expected, Value value);

  // A subgroup's cooperative matrices. A stride counts what the pointer points to.
  static bool is_matrix(Value value);
  Value fill_matrix(const passes::MatrixShape& shape, Value scalar);
  Value load_matrix(const passes::MatrixShape& shape, bool is_left, Value pointer, std::uint32_t stride,
                    bool is_transposed);
  void store_matrix(Value pointer, Value matrix, std::uint32_t stride);
  Value multiply_add(const passes::MatrixShape& shape, Value left, Value right, Value sums);

  void if_(Value condition, const Body& then, const Body& otherwise = {});
  /// Runs `body` once, and again for as long as it returns true.
  void do_while(const std::function<Value()>& body, bool stays_rolled = false);
  /// Waits for the workgroup, and orders its accesses to buffers and shared memory.
  void barrier();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::spirv
