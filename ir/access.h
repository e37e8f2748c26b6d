#pragma once

#include <string>
#include <utility>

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

 private:
  [[noreturn]] static void moved_from(const std::string& what) {
    throw Error(ErrorCode::invalid_argument, "a " + what + " is used after it was moved from",
                "copy it instead of moving it: a copy is cheap, and shares the contents.");
  }
};

}  // namespace kiln::detail
