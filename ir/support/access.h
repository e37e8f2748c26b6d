#pragma once

#include <utility>

#include <kiln/detail/handle.h>
#include <kiln/error.h>
#include <kiln/program.h>
#include <kiln/tensor.h>

namespace kiln::detail {

/// Kiln's own way into the private parts of its public classes.
struct Access {
  template <class T, class... Args>
  static T make(Args&&... args) {
    return T(std::forward<Args>(args)...);
  }

  static const auto& module(const Program& program) {
    if (!program.module_) moved_from("program");
    return program.module_;
  }

  template <class T>
  static auto& memory(T& tensor) {
    if (!tensor.memory_) moved_from("tensor");
    return tensor.memory_;
  }
  template <class T>
  static auto& byte_offset(T& tensor) {
    return tensor.byte_offset_;
  }
  template <class T>
  static auto& shape(T& tensor) {
    return tensor.shape_;
  }
  template <class T>
  static auto& strides(T& tensor) {
    return tensor.strides_;
  }
  template <class T>
  static auto& entries(T& tensors) {
    return tensors.entries_;
  }
  template <class T>
  static auto& driver(T& device) {
    return device.driver_;
  }
  template <class T>
  static auto& state(T& handle) {
    return handle.state_;
  }
};

}  // namespace kiln::detail
