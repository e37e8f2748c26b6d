#include "backends/cpu/access.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace kiln::cpu {

using ir::Op;

namespace {

unsigned alignment(const Array& array) { return static_cast<unsigned>(size_of(array.type)); }

bool is_huge(const Array& array) { return array.elements.value_or(0) > max_addressed_elements; }

/// Whether an index, even somewhat outside the array, fits an i32.
bool is_small(const Array& array) { return array.elements && *array.elements <= std::uint64_t{1} << 30; }

}  // namespace

Pattern Accessor::pattern(const Array& array, const Lanes& index) const {
  if (array.kind == Array::Kind::per_lane) {
    return ops_.width() == 1 ? Pattern::uniform : index.is_uniform() ? Pattern::contiguous : Pattern::gather;
  }
  if (index.is_uniform()) return Pattern::uniform;
  if (index.varying || is_huge(array) || std::abs(index.stride) * ops_.width() > address_margin / 2)
    return Pattern::gather;
  return std::abs(index.stride) == 1 ? Pattern::contiguous : Pattern::strided;
}

Lanes Accessor::in_memory(const Array& array, const Lanes& index) {
  if (array.kind != Array::Kind::per_lane) return index;
  return ops_.apply(Op::add, ops_.apply(Op::mul, index, ops_.constant(array.lanes)), ops_.lane_numbers());
}

Value Accessor::element(const Array& array, Value index) {
  return b_.offset(array.base, b_.memory_type(array.type), b_.resize(index, b_.integer(64), is_small(array)));
}

Value Accessor::address(const Array& array, const Lanes& index) {
  if (is_huge(array) || (ops_.width() == 1 && index.offset == 0)) return element(array, ops_.scalar(index));
  const std::int64_t displacement = std::abs(index.offset) <= address_margin / 2 ? index.offset : 0;
  const std::int64_t margin = is_small(array) ? 0 : address_margin;
  Lanes rest = index;
  rest.offset += margin - displacement;
  return b_.offset(element(array, ops_.scalar(rest)), b_.memory_type(array.type), displacement - margin);
}

Value Accessor::reversed(Value vector) {
  std::vector<int> picks(ops_.width());
  std::iota(picks.rbegin(), picks.rend(), 0);
  return b_.shuffle(vector, vector, picks);
}

// Without mask registers, a masked store is slow or missing.
std::uint64_t Accessor::shared_margin(DType type) const {
  constexpr std::uint64_t line = 64;
  return unit_.has_mask_registers() ? 0 : std::max<std::uint64_t>(line, ops_.width() * size_of(type));
}

// One thread runs the whole workgroup. Some lane is in bounds, so the others are within the margins.
bool Accessor::may_touch_all_lanes(const Array& array) const {
  return array.kind == Array::Kind::per_lane ||
         (array.kind == Array::Kind::shared && shared_margin(array.type) > 0);
}

Value Accessor::is_consecutive(Value indices) {
  Lanes run = ops_.lane_numbers();
  run.root = b_.extract(indices, b_.constant(0U));
  return ops_.all(b_.compare(Compare::eq, indices, ops_.vector(run)));
}

Lanes Accessor::load(const Array& array, const Lanes& index, const Active& active) {
  if (pattern(array, index) != Pattern::uniform) {
    return LaneOps::varying(array.type, b_.from_memory(load_vector(array, index, active), array.type));
  }
  const Value value =
      b_.load(b_.memory_type(array.type), address(array, in_memory(array, index)), alignment(array));
  return LaneOps::uniform(array.type, b_.from_memory(value, array.type));
}

void Accessor::prefetch_after(const Array& array, const Lanes& index, Value length, const Active& active) {
  if (active.cold || index.stride != 1 || pattern(array, index) != Pattern::contiguous) return;
  // Nearer would not hide the latency; from further, lines would leave the second-level cache unused.
  constexpr std::uint64_t nearest = 4 << 10;
  constexpr std::uint64_t furthest = 256 << 10;
  constexpr std::int64_t line = 64;
  constexpr int second_level = 2;
  const auto size = static_cast<std::int64_t>(size_of(array.type));
  const Value bytes = b_.mul(b_.resize(length, b_.integer(64)), size);
  const Value is_apt =
      b_.compare(Compare::ule, b_.sub(bytes, b_.constant(nearest)), b_.constant(furthest - nearest));
  const Value start =
      b_.offset(address(array, index), b_.integer(8), b_.select(is_apt, bytes, b_.constant(nearest)));
  for (std::int64_t at = 0; at < size * ops_.width(); at += line) {
    b_.intrinsic(
        "llvm.prefetch", {},
        {b_.offset(start, b_.integer(8), at), b_.constant(0), b_.constant(second_level), b_.constant(1)});
  }
}

Value Accessor::load_vector(const Array& array, const Lanes& index, const Active& active) {
  const Pattern how = pattern(array, index);
  const Lanes at = in_memory(array, index);
  // Other lanes' private elements are ours to read.
  const Value mask = array.kind == Array::Kind::per_lane ? Value() : active.mask;
  if (how == Pattern::strided && !active.cold) {
    const bool is_short = at.stride > 0 && at.stride <= longest_shuffled_stride;
    if (is_short && (!mask || can_mask(array.type))) return load_shuffled(array, at, mask);
    if (!mask && may_write_out_lanes()) return load_apart(array, at);
  }
  if (how != Pattern::contiguous || (mask && !can_mask(array.type) && !may_touch_all_lanes(array)))
    return gather(array, at, active);
  const bool backwards = at.stride < 0;
  const Value start = b_.offset(address(array, at), b_.memory_type(array.type),
                                backwards ? 1 - std::int64_t{ops_.width()} : 0);
  const auto in_order = [&](Value vector) { return backwards ? reversed(vector) : vector; };
  if (mask && may_touch_all_lanes(array))
    return b_.select(mask, in_order(load_whole(array, start, {})), b_.zero(vector_type(array)));
  return in_order(load_whole(array, start, mask ? in_order(mask) : mask));
}

// LLVM 22 merges a masked load with a later select on the same mask, and loads at the select, even past a
// store to the same elements. It does not look through a freeze.
Value Accessor::load_whole(const Array& array, Value address, Value mask) {
  if (!mask) return b_.load(vector_type(array), address, alignment(array));
  const Value loaded = b_.masked_load(vector_type(array), address, mask, alignment(array));
  return array.is_writable ? b_.freeze(loaded) : loaded;
}

// Loads whole vectors and picks the lanes' elements out of them. Without a mask, all that lies between the
// first lane's element and the last's is in the array.
Value Accessor::load_shuffled(const Array& array, const Lanes& index, Value mask) {
  const Value first = address(array, index);
  const auto width = static_cast<int>(ops_.width());
  const auto stride = static_cast<int>(index.stride);
  Value result = b_.zero(vector_type(array));
  for (int part = 0; part < stride; ++part) {
    const int start = std::min(part * width, (width - 1) * stride + 1 - width);
    std::vector<int> picks(ops_.width());
    std::vector<int> owners(ops_.width(), width);
    for (int lane = 0; lane < width; ++lane) {
      const int position = lane * stride - start;
      const bool is_here = position >= 0 && position < width;
      picks[lane] = is_here ? width + position : lane;
      if (is_here) owners[position] = lane;
    }
    const Value at = b_.offset(first, b_.memory_type(array.type), start);
    const Value loaded =
        load_whole(array, at, mask ? b_.shuffle(mask, b_.zero(mask.getType()), owners) : mask);
    result = b_.shuffle(result, loaded, picks);
  }
  return result;
}

// LLVM schedules a block in time that grows as the square of its accesses.
bool Accessor::may_write_out_lanes() {
  constexpr unsigned max_in_block = 256;
  constexpr unsigned max_in_kernel = 2048;
  if (std::exchange(block_, b_.block()) != b_.block()) lanes_in_block_ = 0;
  lanes_in_block_ += ops_.width();
  lanes_in_kernel_ += ops_.width();
  return lanes_in_block_ <= max_in_block && lanes_in_kernel_ <= max_in_kernel;
}

Value Accessor::load_apart(const Array& array, const Lanes& index) {
  const Type type = b_.memory_type(array.type);
  const Value first = address(array, index);
  Value result = b_.zero(vector_type(array));
  for (std::int64_t lane = 0; lane < ops_.width(); ++lane) {
    result = b_.insert(result, b_.load(type, b_.offset(first, type, lane * index.stride), alignment(array)),
                       b_.constant(lane));
  }
  return result;
}

Value Accessor::load_each(const Array& array, Value indices) {
  if (unit_.has_fast_gathers) return b_.gather(vector_type(array), element(array, indices), alignment(array));
  const Type type = b_.memory_type(array.type);
  const LaneReader index_at = reader(LaneOps::varying(u32, indices), 0);
  const Value area = staging_area(staging_.size() - 1);
  each_register([&](Value first, unsigned count) {
    Value part = b_.zero(b_.vector(type, count));
    for (unsigned i = 0; i < count; ++i) {
      const Value at = element(array, index_at(b_.add(first, i)));
      part = b_.insert(part, b_.load(type, at, alignment(array)), b_.constant(i));
    }
    b_.store(part, b_.offset(area, type, first), alignment(array));
  });
  return b_.load(vector_type(array), area, 64);
}

Value Accessor::gather(const Array& array, const Lanes& index, const Active& active) {
  const Type type = b_.memory_type(array.type);
  if (active.cold || (active.mask && !index.varying)) {
    const LaneReader index_at = reader(index, 0);
    return collect(type, active.mask, [&](Value lane) {
      return b_.load(type, element(array, index_at(lane)), alignment(array));
    });
  }
  const Value indices = ops_.vector(index);
  // Some lane is active and in bounds, so there is an element 0 for the others to read.
  if (active.mask) return load_each(array, b_.select(active.mask, indices, b_.zero(indices.getType())));
  if (!index.varying || is_huge(array) || array.kind == Array::Kind::per_lane)
    return load_each(array, indices);
  // Strides given at launch, clamps, and div and mod of a flat index mostly give consecutive elements, or
  // one.
  const Value first = b_.extract(indices, b_.constant(0U));
  const auto load_first = [&](Type as) { return b_.load(as, element(array, first), alignment(array)); };
  const auto otherwise = [&] {
    return b_.choose(
        ops_.all(b_.compare(Compare::eq, indices, b_.splat(first, ops_.width()))),
        [&] { return b_.splat(load_first(type), ops_.width()); }, [&] { return load_each(array, indices); });
  };
  return b_.choose(is_consecutive(indices), [&] { return load_first(vector_type(array)); }, otherwise);
}

void Accessor::store(const Array& array, const Lanes& index, const Lanes& value, const Active& active) {
  const Pattern how = pattern(array, index);
  if (how == Pattern::uniform && value.is_uniform()) {
    return b_.store(b_.to_memory(ops_.scalar(value), array.type), address(array, in_memory(array, index)),
                    alignment(array));
  }
  const Lanes at = in_memory(array, index);
  const bool blends = may_touch_all_lanes(array);
  if (how != Pattern::contiguous || (active.mask && !blends && !can_mask(array.type)))
    return scatter(array, at, value, active);
  const bool backwards = at.stride < 0;
  const auto in_order = [&](Value vector) { return backwards ? reversed(vector) : vector; };
  const Value start = b_.offset(address(array, at), b_.memory_type(array.type),
                                backwards ? 1 - std::int64_t{ops_.width()} : 0);
  const Value stored = in_order(b_.to_memory(ops_.vector(value), array.type));
  constexpr unsigned line = 64;
  const auto plain = [&] { b_.store(stored, start, alignment(array)); };
  if (!active.mask && array.streams && size_of(array.type) * ops_.width() >= line) {
    b_.if_(
        b_.bit_and(array.streams, b_.is_aligned(start, line)), [&] { b_.stream(stored, start, line); },
        plain);
  } else if (!active.mask) {
    plain();
  } else if (blends) {
    b_.store(b_.select(in_order(active.mask), stored, b_.load(vector_type(array), start, alignment(array))),
             start, alignment(array));
  } else {
    b_.masked_store(stored, start, in_order(active.mask), alignment(array));
  }
}

void Accessor::scatter(const Array& array, const Lanes& index, const Lanes& value, const Active& active) {
  // Only with mask registers is a masked store cheap.
  const bool is_short = index.stride > 1 && index.stride <= longest_shuffled_stride;
  if (pattern(array, index) == Pattern::strided && is_short && unit_.has_mask_registers() && !active.cold)
    return store_spread(array, index, b_.to_memory(ops_.vector(value), array.type), active.mask);
  if (active.mask || active.cold || index.is_uniform() ||
      (pattern(array, index) == Pattern::strided && !may_write_out_lanes())) {
    const LaneReader index_at = reader(index, 0);
    const LaneReader value_at = reader(value, 1);
    return each_lane(active.mask, [&](Value lane) {
      b_.store(value_at(lane), element(array, index_at(lane)), alignment(array));
    });
  }
  const Value stored = b_.to_memory(ops_.vector(value), array.type);
  if (pattern(array, index) == Pattern::strided) {
    const Value first = address(array, index);
    for (std::int64_t lane = 0; lane < ops_.width(); ++lane) {
      b_.store(b_.extract(stored, b_.constant(lane)),
               b_.offset(first, b_.memory_type(array.type), lane * index.stride), alignment(array));
    }
    return;
  }
  const Value indices = ops_.vector(index);
  const auto apart = [&] { b_.scatter(stored, element(array, indices), alignment(array)); };
  if (!index.varying || is_huge(array) || array.kind == Array::Kind::per_lane) return apart();
  const auto whole = [&] {
    b_.store(stored, element(array, b_.extract(indices, b_.constant(0U))), alignment(array));
  };
  b_.if_(is_consecutive(indices), whole, apart);
}

Accessor::LaneReader Accessor::lane_atomic(Op op, const Array& array, const Lanes& index,
                                           const std::vector<Lanes>& operands) {
  const LaneReader index_at = reader(index, 0);
  std::vector<LaneReader> readers;
  readers.reserve(operands.size());
  for (const Lanes& operand : operands) readers.push_back(reader(operand, readers.size() + 1));
  return [this, op, array, index_at, readers](Value lane) {
    std::vector<Value> values;
    values.reserve(readers.size());
    for (const LaneReader& operand_at : readers) values.push_back(operand_at(lane));
    const Value at = element(array, index_at(lane));
    return array.kind == Array::Kind::shared ? shared_atomic(op, array.type, at, values)
                                             : b_.atomic(op, array.type, at, values);
  };
}

Lanes Accessor::atomic(Op op, const Array& array, const Lanes& index, const std::vector<Lanes>& operands,
                       const Active& active) {
  const LaneReader run = lane_atomic(op, array, index, operands);
  if (ops_.width() == 1) return LaneOps::uniform(array.type, run(b_.constant(0U)));
  return LaneOps::varying(array.type, collect(b_.type(array.type), active.mask, run));
}

void Accessor::update(Op op, const Array& array, const Lanes& index, const std::vector<Lanes>& operands,
                      const Active& active) {
  const Pattern how = pattern(array, index);
  const bool is_shared = array.kind == Array::Kind::shared;
  if (op == Op::atomic_add && is_shared && how == Pattern::contiguous)
    return store(array, index, ops_.apply(Op::add, load(array, index, active), operands[0]), active);
  if (op == Op::atomic_add && how == Pattern::uniform && ops_.width() > 1)
    return accumulate(array, index, operands[0], active);
  const LaneReader run = lane_atomic(op, array, index, operands);
  // Beside a locked instruction, a loop costs nothing.
  if (!is_shared || active.mask || active.cold) return each_lane(active.mask, run);
  each_register([&](Value first, unsigned count) {
    for (unsigned i = 0; i < count; ++i) run(b_.add(first, i));
  });
}

void Accessor::accumulate(const Array& array, const Lanes& index, const Lanes& value, const Active& active) {
  const bool is_shared = array.kind == Array::Kind::shared;
  Value sums = ops_.vector(value);
  if (active.mask)
    sums = b_.select(active.mask, sums, b_.constant(Scalar(-0.0).cast(array.type), ops_.width()));
  for (std::size_t half = ops_.width() / 2; half > 0; half /= 2) {
    std::vector<int> low(half), high(half);
    std::iota(low.begin(), low.end(), 0);
    std::iota(high.begin(), high.end(), static_cast<int>(half));
    sums = b_.compute(Op::add, array.type, array.type,
                      {b_.shuffle(sums, sums, low), b_.shuffle(sums, sums, high)});
  }
  const Value at = address(array, index), total = b_.extract(sums, b_.constant(0U));
  is_shared ? shared_atomic(Op::atomic_add, array.type, at, {total})
            : b_.atomic(Op::atomic_add, array.type, at, {total});
}

// One thread runs the whole workgroup, so this needs no lock.
Value Accessor::shared_atomic(Op op, DType type, Value address, const std::vector<Value>& operands) {
  const Value old = b_.load(b_.type(type), address);
  const auto combined = [&](Op how) { return b_.compute(how, type, type, {old, operands[0]}); };
  const auto updated = [&] {
    switch (op) {
      case Op::atomic_add: return combined(Op::add);
      case Op::atomic_min: return combined(Op::min);
      case Op::atomic_max: return combined(Op::max);
      case Op::atomic_and: return combined(Op::bit_and);
      case Op::atomic_or: return combined(Op::bit_or);
      case Op::atomic_xor: return combined(Op::bit_xor);
      case Op::atomic_exchange: return operands[0];
      default: return b_.select(combined(Op::eq), operands[1], old);
    }
  };
  b_.store(updated(), address);
  return old;
}

void Accessor::each_register(const std::function<void(Value, unsigned)>& body) {
  const unsigned count = std::min(ops_.width(), unit_.lanes);
  b_.times(ops_.width() / count,
           [&](Value number) { body(b_.mul(b_.resize(number, b_.integer(64)), count), count); });
}

void Accessor::each_lane(Value mask, const std::function<void(Value)>& body) {
  if (!mask) return b_.times(ops_.width(), body);
  const Type word = b_.integer(ops_.width() > 32 ? 64 : 32);
  const Value pending = b_.stack(word);
  b_.store(b_.resize(ops_.bits(mask), word), pending);
  b_.repeat([&] {
    const Value bits = b_.load(word, pending);
    body(b_.resize(b_.intrinsic("llvm.cttz", word, {bits, b_.constant(true)}), b_.integer(32)));
    const Value rest = b_.bit_and(bits, b_.add(bits, -1));
    b_.store(rest, pending);
    return b_.compare(Compare::ne, rest, b_.zero(word));
  });
}

Accessor::LaneReader Accessor::reader(const Lanes& value, std::size_t staging) {
  if (!value.varying) {
    const Value first = b_.to_memory(ops_.scalar(value), value.type);
    return [this, first, stride = value.stride](Value lane) {
      return stride == 0 ? first : b_.add(first, b_.mul(b_.resize(lane, first.getType()), stride));
    };
  }
  const Value area = staging_area(staging);
  b_.store(b_.to_memory(value.root, value.type), area, 64);
  return [this, area, type = b_.memory_type(value.type)](Value lane) {
    return b_.load(type, b_.offset(area, type, lane));
  };
}

Value Accessor::collect(Type element, Value mask, const LaneReader& produce) {
  const Value area = staging_area(staging_.size() - 1);
  const Type type = b_.vector(element, ops_.width());
  if (mask) b_.store(b_.zero(type), area, 64);
  each_lane(mask, [&](Value lane) { b_.store(produce(lane), b_.offset(area, element, lane)); });
  return b_.load(type, area, 64);
}

Value Accessor::staging_area(std::size_t number) {
  Value& area = staging_.at(number);
  if (!area) area = b_.stack(b_.integer(64), ops_.width(), 64);
  return area;
}

}  // namespace kiln::cpu
