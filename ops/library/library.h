#pragma once

// What the files of kiln's own ops start from. Each family has a function `add_NAME(Registry&)`, which
// library.cpp declares and calls.

#include <kiln/registry.h>

namespace kiln::ops {

inline InputInfo read_once(const std::string& name) { return {.name = name, .read_once = true}; }
/// The target of a loss that compares element by element.
inline InputInfo loss_target() { return {.name = "target", .read_once = true, .detached = true}; }
inline AttributeInfo detach_target() {
  return {"detach_target", Attribute::Kind::flag, true,
          "Whether `target` is a constant. If not, the backward also gives `grad_target`."};
}

/// For fixtures: an f32 tensor, of rank 1 unless a shape is given.
inline Tensor floats(const std::vector<float>& values) { return Tensor::of(values); }
inline Tensor floats(const std::vector<float>& values, Shape shape) {
  return Tensor::of(values, std::move(shape));
}

}  // namespace kiln::ops
