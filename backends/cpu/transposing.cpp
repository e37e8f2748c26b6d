// Accesses that shuffle elements between registers, so that memory is still reached in whole vectors.

#include <bit>
#include <numeric>

#include "backends/cpu/access.h"

namespace kiln::cpu {

namespace {

/// One vector of all of `parts`, of which there is a power of two.
Value joined(LlvmBuilder& b, std::span<const Value> parts) {
  if (parts.size() == 1) return parts[0];
  const Value low = joined(b, parts.first(parts.size() / 2));
  std::vector<int> picks(2 * std::size_t{LlvmBuilder::lanes_of(low.getType())});
  std::iota(picks.begin(), picks.end(), 0);
  return b.shuffle(low, joined(b, parts.subspan(parts.size() / 2)), picks);
}

/// Transposes each square of `rows`, which lie side by side. A step swaps one bit of the row and the lane.
void transpose(LlvmBuilder& b, std::vector<Value>& rows) {
  const auto lanes = static_cast<int>(LlvmBuilder::lanes_of(rows[0].getType()));
  for (int bit = 1; bit < std::ssize(rows); bit *= 2) {
    std::vector<int> low;
    std::vector<int> high;
    for (int lane = 0; lane < lanes; ++lane) {
      low.push_back((lane & bit) != 0 ? lanes + lane - bit : lane);
      high.push_back((lane & bit) != 0 ? lanes + lane : lane + bit);
    }
    for (int row = 0; row < std::ssize(rows); ++row) {
      if ((row & bit) != 0) continue;
      const Value first = rows[row];
      rows[row] = b.shuffle(first, rows[row + bit], low);
      rows[row + bit] = b.shuffle(first, rows[row + bit], high);
    }
  }
}

}  // namespace

bool Accessor::transposes(const Array& array, const Lanes& index, const Active& active) const {
  const Pattern how = pattern(array, index);
  const bool is_shuffled = index.stride > 0 && index.stride <= longest_shuffled_stride;
  return !active.cold && (how == Pattern::gather || (how == Pattern::strided && !is_shuffled));
}

std::vector<Lanes> Accessor::load_run(const Array& array, const Lanes& first, std::size_t length,
                                      const Active& active) {
  const Type type = b_.memory_type(array.type);
  const auto alignment = static_cast<unsigned>(size_of(array.type));
  std::vector<Value> slots(length);
  for (Value& slot : slots) slot = b_.stack(vector_type(array));

  const auto lane_by_lane = [&](const std::function<Value(std::int64_t lane)>& start_of) {
    const std::size_t lanes = std::max<std::size_t>(length, std::min(ops_.width(), unit_.lanes));
    std::vector<std::vector<Value>> registers(length);
    for (std::size_t base = 0; base < ops_.width(); base += lanes) {
      std::vector<Value> rows;
      for (std::size_t row = 0; row < length; ++row) {
        std::vector<Value> runs;
        for (std::size_t lane = base + row; lane < base + lanes; lane += length) {
          runs.push_back(b_.load(b_.vector(type, static_cast<unsigned>(length)),
                                 start_of(static_cast<std::int64_t>(lane)), alignment));
        }
        rows.push_back(joined(b_, runs));
      }
      transpose(b_, rows);
      for (std::size_t i = 0; i < length; ++i) registers[i].push_back(rows[i]);
    }
    for (std::size_t i = 0; i < length; ++i) b_.store(joined(b_, registers[i]), slots[i]);
  };
  const auto from_indices = [&](Value indices) {
    const LaneReader index_at = reader(LaneOps::varying(u32, indices), 0);
    lane_by_lane([&](std::int64_t lane) {
      return element(array, index_at(b_.constant(static_cast<std::uint32_t>(lane))));
    });
  };

  if (active.mask) {
    // Some lane is active and in bounds, so there is a run at 0 for the others to read.
    const Value indices = ops_.vector(first);
    from_indices(b_.select(active.mask, indices, b_.zero(indices.getType())));
  } else if (pattern(array, first) == Pattern::strided) {
    const Value start = address(array, first);
    lane_by_lane([&](std::int64_t lane) { return b_.offset(start, type, lane * first.stride); });
  } else {
    const Value indices = ops_.vector(first);
    const auto overlapping = [&] {
      const Value start = element(array, b_.extract(indices, b_.constant(0U)));
      for (std::int64_t i = 0; i < std::ssize(slots); ++i)
        b_.store(b_.load(vector_type(array), b_.offset(start, type, i), alignment), slots[i]);
    };
    b_.if_(is_consecutive(indices), overlapping, [&] { from_indices(indices); });
  }
  std::vector<Lanes> values;
  values.reserve(length);
  for (const Value slot : slots)
    values.push_back(
        LaneOps::varying(array.type, b_.from_memory(b_.load(vector_type(array), slot), array.type)));
  return values;
}

// Spreads the lanes over whole vectors, and masks what lies between their elements.
void Accessor::store_spread(const Array& array, const Lanes& index, Value stored, Value mask) {
  const Value first = address(array, index);
  const auto width = static_cast<int>(ops_.width());
  const auto stride = static_cast<int>(index.stride);
  const Value lanes = ops_.narrow(mask, ops_.constant(true));
  for (int start = 0; start < width * stride; start += width) {
    std::vector<int> owners;
    for (int position = start; position < start + width; ++position)
      owners.push_back(position % stride == 0 ? position / stride : width);
    b_.masked_store(b_.shuffle(stored, stored, owners), b_.offset(first, b_.memory_type(array.type), start),
                    b_.shuffle(lanes, b_.zero(lanes.getType()), owners),
                    static_cast<unsigned>(size_of(array.type)));
  }
}

}  // namespace kiln::cpu
