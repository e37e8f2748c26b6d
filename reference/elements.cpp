#include "reference/elements.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "reference/simd.h"

namespace kiln::reference {

namespace {

template <class T>
T read_at(const std::byte* values, std::size_t i) {
  T value;
  std::memcpy(&value, values + i * sizeof value, sizeof value);
  return value;
}

/// 0, 1, 2 and so on. SIMD code loads these faster than it can set up a counter.
constexpr auto positions = [] {
  std::array<std::uint32_t, ir::limits::invocations> numbers = {};
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}();

/// Whether each of `count` indices is `step` more than the one before, modulo 2^32.
bool steps_evenly(const std::byte* indices, std::size_t count, std::uint32_t step) {
  const auto first = read_at<std::uint32_t>(indices, 0);
  std::uint32_t differences = 0;
  for (std::size_t i = 0; i < count; ++i) {
    differences |= read_at<std::uint32_t>(indices, i) ^ (first + positions[i] * step);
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
    const T index = read_at<T>(indices, dense ? first + i : lanes[i]);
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
  const std::int64_t first = read_at<std::uint32_t>(active, 0);
  const std::int64_t last = read_at<std::uint32_t>(active, lanes.size() - 1);
  const std::int64_t step = lanes.size() == 1 ? 1 : read_at<std::uint32_t>(active, 1) - first;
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

/// Adds `count` uniform indices to the site's first element. False if one is out of bounds.
bool add_uniform_axes(Elements& elements, const Site& site, std::size_t count, const std::byte* registers) {
  bool inside = true;
  for (const Axis& axis : std::span(site.axes).first(count))
    inside &= add_uniform_axis(elements, axis, registers);
  return inside;
}

template <class T>
void copy_blocks(std::byte* out, const std::byte* from, Blocks blocks) {
  for (std::size_t lane = blocks.first; lane < blocks.end; lane += block_lanes) {
    KILN_INDEPENDENT
    for (std::size_t i = 0; i < block_lanes; ++i) {
      std::memcpy(out + (lane + i) * sizeof(T), from + (lane - blocks.first + i) * sizeof(T), sizeof(T));
    }
  }
}

/// All read one element.
template <class T>
KILN_SIMD bool load_one(std::byte* out, const Site& site, const std::byte* data, const std::byte* registers,
                        Blocks /*blocks*/) {
  Elements elements;
  if (!add_uniform_axes(elements, site, site.axes.size(), registers)) return false;
  set_uniform(out, read_at<T>(data, elements.first));
  return true;
}

/// All read the same element of their private arrays.
template <class T>
KILN_SIMD bool load_private(std::byte* out, const Site& site, const std::byte* data,
                            const std::byte* registers, Blocks blocks) {
  Elements elements{blocks.first};
  if (!add_uniform_axes(elements, site, site.axes.size(), registers)) return false;
  copy_blocks<T>(out, data + elements.first * sizeof(T), blocks);
  return true;
}

/// Only the last index varies, and it is expected to count up along a row.
template <class T>
KILN_SIMD bool load_row(std::byte* out, const Site& site, const std::byte* data, const std::byte* registers,
                        Blocks blocks) {
  const Axis& last = site.axes.back();
  const std::byte* const indices = registers + last.index.at;
  const auto first = read_at<std::uint32_t>(indices, blocks.first);
  std::uint32_t count = 0;
  for (; blocks.first + count < blocks.end; count += block_lanes) {
    std::uint32_t differences = 0;
    for (std::size_t i = 0; i < block_lanes; ++i) {
      differences |=
          (read_at<std::uint32_t>(indices, blocks.first + count + i) - positions[i]) ^ (first + count);
    }
    if (differences != 0) return false;
  }
  Elements elements{first};
  if (std::uint64_t{first} + count > std::min(last.limit, ir::limits::elements) ||
      !add_uniform_axes(elements, site, site.axes.size() - 1, registers)) {
    return false;
  }
  copy_blocks<T>(out, data + elements.first * sizeof(T), blocks);
  return true;
}

QuickLoad quick_load_for(const Site& site, const Array& array, Operand out, std::uint32_t lanes) {
  if (!has_simd() || out.type == boolean) return nullptr;  // A `bool` in memory may be any byte.
  QuickLoad chosen = nullptr;
  visit_width(out.type, [&]<class T>(T) {
    const auto is_uniform = [](const Axis& axis) { return axis.index.uniform(); };
    if (out.uniform()) {
      chosen = load_one<T>;
    } else if (array.symbol->kind == ir::SymbolKind::private_array) {
      if (!site.has_varying_axis && lanes % block_lanes == 0) chosen = load_private<T>;
    } else if (site.axes.back().stride == 1 && site.axes.back().index.stride == sizeof(std::uint32_t) &&
               std::all_of(site.axes.begin(), site.axes.end() - 1, is_uniform)) {
      chosen = load_row<T>;
    }
  });
  return chosen;
}

}  // namespace

bool add_any_axes(Elements& elements, std::span<const Axis> axes, const std::byte* registers, Lanes lanes,
                  std::uint32_t* list) {
  return with_simd<add_each_axis, Elements&>(elements, axes, registers, lanes, list);
}

void plan_accesses(Code& code) {
  for (const Instruction& instruction : code.instructions) {
    const Opcode opcode = instruction.opcode;
    if (opcode != Opcode::load && opcode != Opcode::store && opcode != Opcode::atomic &&
        !code.sites[instruction.site].access)
      continue;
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
    if (opcode == Opcode::load)
      site.quick_load = quick_load_for(site, array, instruction.out, code.kernel->invocations());
  }
}

}  // namespace kiln::reference
