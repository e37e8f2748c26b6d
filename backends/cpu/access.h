#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "backends/cpu/facts.h"
#include "backends/cpu/lanes.h"
#include "backends/cpu/layout.h"

namespace kiln::cpu {

struct Array {
  enum class Kind : std::uint8_t {
    buffer,
    shared,
    per_lane,  ///< A private array: element i of every lane lie together.
  };
  Value base;
  DType type = f32;
  Kind kind = Kind::buffer;
  std::optional<std::uint64_t> elements = {};  ///< If known when compiling.
  unsigned lanes = 1;                          ///< How many lie together, in a private array.
  bool is_writable = true;
  Value streams = {};  ///< Whether whole cache lines are to be stored past the caches; null for never.
};

/// The lanes that run a statement. There is always at least one.
struct Active {
  Value mask = {};    ///< Null for all.
  bool cold = false;  ///< Code that rarely runs, and should be small.
};

/// Loads, stores and atomics for a strip. In a buffer, none touches the element of a lane that is not active.
class Accessor {
 public:
  Accessor(LaneOps& ops, const VectorUnit& unit) : ops_(ops), b_(ops.builder()), unit_(unit) {}

  const VectorUnit& unit() const { return unit_; }
  Pattern pattern(const Array& array, const Lanes& index) const;

  Lanes load(const Array& array, const Lanes& index, const Active& active);
  /// For a load in a loop over `length` elements: asks for the same part of the stretch that follows.
  void prefetch_after(const Array& array, const Lanes& index, Value length, const Active& active);
  /// Whether `load_run` beats a `load` for each element.
  bool transposes(const Array& array, const Lanes& index, const Active& active) const;
  /// Loads `first` and the elements after it. `length` is a power of two, and at most the strip's width.
  std::vector<Lanes> load_run(const Array& array, const Lanes& first, std::size_t length,
                              const Active& active);
  void store(const Array& array, const Lanes& index, const Lanes& value, const Active& active);
  Lanes atomic(ir::Op op, const Array& array, const Lanes& index, const std::vector<Lanes>& operands,
               const Active& active);
  /// An atomic whose old value is not wanted.
  void update(ir::Op op, const Array& array, const Lanes& index, const std::vector<Lanes>& operands,
              const Active& active);

  /// A scalar loop over the active lanes.
  void each_lane(Value mask, const std::function<void(Value lane)>& body);
  /// The bytes to leave free on each side of a shared array, so that whole vectors can serve a masked access.
  std::uint64_t shared_margin(DType type) const;

 private:
  using LaneReader = std::function<Value(Value lane)>;
  static constexpr std::int64_t longest_shuffled_stride = 4;

  Value load_vector(const Array& array, const Lanes& index, const Active& active);
  Value load_whole(const Array& array, Value address, Value mask);
  Value load_shuffled(const Array& array, const Lanes& index, Value mask);
  /// Whether one more access may have an instruction for each lane.
  bool may_write_out_lanes();
  Value load_apart(const Array& array, const Lanes& index);
  Value load_each(const Array& array, Value indices);
  Value gather(const Array& array, const Lanes& index, const Active& active);
  void store_spread(const Array& array, const Lanes& index, Value stored, Value mask);
  void scatter(const Array& array, const Lanes& index, const Lanes& value, const Active& active);
  /// What runs an atomic for one lane, and gives the old value.
  LaneReader lane_atomic(ir::Op op, const Array& array, const Lanes& index,
                         const std::vector<Lanes>& operands);
  /// Adds up the lanes, and then adds that to their one element.
  void accumulate(const Array& array, const Lanes& index, const Lanes& value, const Active& active);
  Value shared_atomic(ir::Op op, DType type, Value address, const std::vector<Value>& operands);

  /// The address of lane 0's element, for an index that is not varying.
  Value address(const Array& array, const Lanes& index);
  /// The address for a scalar index, or the addresses for a vector, that are known to be in bounds.
  Value element(const Array& array, Value index);
  /// For a private array, the index into its memory.
  Lanes in_memory(const Array& array, const Lanes& index);
  /// Whether a vector of indices turns out to be consecutive.
  Value is_consecutive(Value indices);
  bool can_mask(DType type) const { return size_of(type) >= unit_.min_masked_bytes; }
  Type vector_type(const Array& array) { return b_.vector(b_.memory_type(array.type), ops_.width()); }
  Value reversed(Value vector);

  /// Whether the elements of lanes that are not active can be loaded, and stored back, in a contiguous
  /// access.
  bool may_touch_all_lanes(const Array& array) const;
  /// A loop over the strip's registers. `body` gets the first lane of each, and their number.
  void each_register(const std::function<void(Value first, unsigned count)>& body);
  /// Gives a lane's value as it lies in memory. Readers that are in use together need different `staging`s.
  LaneReader reader(const Lanes& value, std::size_t staging);
  /// Gathers one scalar from each active lane into a vector.
  Value collect(Type element, Value mask, const LaneReader& produce);
  Value staging_area(std::size_t number);

  LaneOps& ops_;
  LlvmBuilder& b_;
  VectorUnit unit_;
  std::array<Value, 4> staging_ = {};
  const mlir::Block* block_ = nullptr;
  unsigned lanes_in_block_ = 0, lanes_in_kernel_ = 0;
};

}  // namespace kiln::cpu
