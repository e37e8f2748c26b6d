#pragma once

// Nothing in this folder, or in the namespace `detail`, is part of the API.

#include <memory>
#include <utility>

namespace kiln::detail {

[[noreturn]] void moved_from(const char* what);

/// The shared state of a public class. Using it after a move is an Error.
template <class T>
class Handle {
 public:
  /// `what` is the class in that message, such as "device".
  Handle(const char* what, std::shared_ptr<T> state) : what_(what), state_(std::move(state)) {}

  operator const std::shared_ptr<T>&() const { return checked(); }
  T* operator->() const { return checked().get(); }
  T& operator*() const { return *checked(); }

 private:
  const std::shared_ptr<T>& checked() const {
    if (!state_) moved_from(what_);
    return state_;
  }

  const char* what_;
  std::shared_ptr<T> state_;
};

}  // namespace kiln::detail
