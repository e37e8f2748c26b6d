#include "reference/elements.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "reference/simd.h"

namespace kiln::reference {

namespace {

template <class T>
T index_at(const std::byte* indices, std::size_t lane) {
  T index;
  std::memcpy(&index, indices + lane * sizeof index, sizeof index);
  return index;
}

/// 0, 1, 2 and so on. SIMD code loads these faster than it can set up a counter.
constexpr auto positions = [] {
  std::array<std::uint32_t, ir::limits::invocations> numbers = {};
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}();

/// Whether each of `count` indices is `step` more than the one before, modulo 2^32.
bool steps_evenly(const std::byte* indices, std::size_t count, std::uint32_t step) {
  const auto first = index_at<std::uint32_t>(indices, 0);
  std::uint32_t differences = 0;
  for (std::size_t i = 0; i < count; ++i) {
    differences |= index_at<std::uint32_t>(indices, i) ^ (first + positions[i] * step);
  }
  return differences == 0;
}

/// Returns the highest index.
template <class T, bool dense>
std::uint64_t add_to_list(Elements& elements, std::uint32_t stride, const std::byte* indices, Lanes lanes,
                          std::uint32_t* list) {
  const std::uint32_t kept = elements.list != nullptr ? ~0U : 0;
  const std::uint32_t step = elements.step;
  elements = {elements.first, 0, list};
  const std::size_t first = lanes.front();
  const std::size_t count = lanes.size();
  T highest = 0;
  KILN_INDEPENDENT
  for (std::size_t i = 0; i < count; ++i) {
    const T index = index_at<T>(indices, dense ? first + i : lanes[i]);
    highest = index > highest ? index : highest;
    list[i] = (list[i] & kept) + positions[i] * step + static_cast<std::uint32_t>(index) * stride;
  }
  return highest;
}

/// False if the index is out of bounds in any lane.
bool add_varying_axis(Elements& elements, const Axis& axis, const std::byte* indices, Lanes lanes,
                      std::uint32_t* list) {
  if (axis.index.stride == 8) {
    return add_to_list<std::uint64_t, false>(elements, axis.stride, indices, lanes, list) < axis.limit;
  }
  if (!is_dense(lanes)) {
    return add_to_list<std::uint32_t, false>(elements, axis.stride, indices, lanes, list) < axis.limit;
  }
  const std::byte* const active = indices + lanes.front() * sizeof(std::uint32_t);
  const std::int64_t first = index_at<std::uint32_t>(active, 0);
  const std::int64_t last = index_at<std::uint32_t>(active, lanes.size() - 1);
  const std::int64_t step = lanes.size() == 1 ? 1 : index_at<std::uint32_t>(active, 1) - first;
  // If the ends fit the step without wrapping, no index lies outside them.
  if (elements.list != nullptr || last - first != step * (std::ssize(lanes) - 1) ||
      !steps_evenly(active, lanes.size(), static_cast<std::uint32_t>(step))) {
    return add_to_list<std::uint32_t, true>(elements, axis.stride, indices, lanes, list) < axis.limit;
  }
  elements.first += static_cast<std::uint32_t>(first) * axis.stride;
  elements.step += static_cast<std::uint32_t>(step) * axis.stride;
  return static_cast<std::uint64_t>(std::max(first, last)) < axis.limit;
}

bool add_each_axis(Elements& elements, std::span<const Axis> axes, const std::byte* registers, Lanes lanes,
                   std::uint32_t* list) {
  bool inside = true;
  for (const Axis& axis : axes) {
    inside &= axis.index.uniform() ? add_uniform_axis(elements, axis, registers)
                                   : add_varying_axis(elements, axis, registers + axis.index.at, lanes, list);
  }
  return inside;
}

}  // namespace

bool add_any_axes(Elements& elements, std::span<const Axis> axes, const std::byte* registers, Lanes lanes,
                  std::uint32_t* list) {
  return with_simd<add_each_axis, Elements&>(elements, axes, registers, lanes, list);
}

void plan_accesses(Code& code) {
  for (const Instruction& instruction : code.instructions) {
    const Opcode opcode = instruction.opcode;
    if (opcode != Opcode::load && opcode != Opcode::store && opcode != Opcode::atomic) continue;
    Site& site = code.sites[instruction.site];
    const Array& array = code.arrays[site.array];
    const bool is_private = array.symbol->kind == ir::SymbolKind::private_array;
    const std::uint32_t copies = is_private ? code.kernel->invocations() : 1;
    for (std::size_t axis = 0; axis < site.operands.size(); ++axis) {
      const Operand index = site.operands[axis];
      auto limit = static_cast<std::uint64_t>(array.geometry.dims[axis]);
      if (index.type == i32) limit = std::min(limit, std::uint64_t{1} << 31);
      site.has_varying_axis |= !index.uniform();
      site.axes.push_back({index, static_cast<std::uint32_t>(array.geometry.strides[axis]) * copies, limit});
    }
  }
}

}  // namespace kiln::reference
