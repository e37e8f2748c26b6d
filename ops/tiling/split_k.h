#pragma once

#include <functional>
#include <optional>
#include <string>

#include <kiln/op.h>

namespace kiln::ops {

/// Split-K: each element of a result is the sum of `parts` terms, which different workgroups compute, and a
/// last kernel adds them in a fixed order. With one part, even if only a launch finds that, the terms go
/// straight to the result. Make it and finish it outside the kernels.
class SplitK {
 public:
  /// `totals` has a rank of at least 2.
  SplitK(const OpCall& call, const std::string& name, const Expr& parts, const Sink& totals);

  /// `body` stores some of the terms of this part, each once, in a sink that is shaped like the result.
  void store(Kernel& k, const Expr& part, const std::function<void(const Sink&)>& body) const;
  void finish() const;

 private:
  const OpCall& call_;
  std::string name_;
  Sink totals_;
  std::optional<Array> terms_;  // The part, and then the result's axes. It is empty if there is one part.
};

}  // namespace kiln::ops
