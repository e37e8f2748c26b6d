#pragma once

#include <vector>

#include "reference/faults.h"

namespace kiln::reference {

/// Follows one element through a serial rerun of a kernel, to find both accesses of a race: shadow state is
/// too small to say where the first was made.
class Watch {
 public:
  explicit Watch(const Element& element) : element_(element) {}

  const Element& element() const { return element_; }
  /// Throws a Fault if `access`, which is to this element, races with one seen before.
  void see(const Access& access);

 private:
  Element element_;
  // Any access that races with an earlier one races with one of these.
  std::vector<Access> firsts_;  // The kernel's first of each kind.
  std::vector<Access> recent_;  // Since the last barrier: two of each kind, by different invocations.
};

}  // namespace kiln::reference
