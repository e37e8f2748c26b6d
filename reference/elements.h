#pragma once

// From the indices of an access to the elements that they name.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "reference/code.h"
#include "reference/mask.h"

namespace kiln::reference {

/// An element for each of some lanes, by its position among them. Most accesses step evenly, and need no
/// list.
struct Elements {
  std::uint32_t first = 0;
  std::uint32_t step = 0;
  const std::uint32_t* list = nullptr;  ///< If set, `step` is 0, and these are added to `first`.

  std::uint32_t operator[](std::size_t i) const {
    return first + (list != nullptr ? list[i] : static_cast<std::uint32_t>(i) * step);
  }
  bool are_one() const { return step == 0 && list == nullptr; }
  bool are_consecutive() const { return step == 1; }
};

// Each of these adds what indices contribute to `elements`, using `list` if it must, and is false if one is
// out of bounds in any lane.

inline bool add_uniform_axis(Elements& elements, const Axis& axis, const std::byte* registers) {
  std::uint64_t index = 0;
  std::memcpy(&index, registers + axis.index.at, sizeof index);
  if (axis.index.type == u32 || axis.index.type == i32) index = static_cast<std::uint32_t>(index);
  elements.first += static_cast<std::uint32_t>(index) * axis.stride;
  return index < axis.limit;
}

bool add_any_axes(Elements& elements, std::span<const Axis> axes, const std::byte* registers, Lanes lanes,
                  std::uint32_t* list);

inline bool add_axes(Elements& elements, const Site& site, const std::byte* registers, Lanes lanes,
                     std::uint32_t* list) {
  if (site.has_varying_axis) return add_any_axes(elements, site.axes, registers, lanes, list);
  bool inside = true;
  for (const Axis& axis : site.axes) inside &= add_uniform_axis(elements, axis, registers);
  return inside;
}

}  // namespace kiln::reference
