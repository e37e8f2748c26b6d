#pragma once

// Running the kernels that depend only on constant buffers, and sharing their results.

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "ir/launch/schedule.h"
#include "ir/runtime/driver.h"

namespace kiln::detail {

/// What those kernels made of one set of constant buffers.
struct Precomputed {
  /// A buffer, by its binding number in the program of a launch.
  struct Buffer {
    std::size_t binding = 0;
    Region region = {};
  };

  std::vector<Buffer> sources = {};
  std::vector<Scalar> params = {};
  std::vector<Buffer> results = {};
  std::size_t bytes = 0;  ///< Of the results.
};

/// The first half of an ir::ConstantSplit, compiled. Any thread may use it.
class Precomputation {
 public:
  using Shared = std::shared_ptr<const Precomputed>;

  /// `each` is of the other half. It and the driver must outlive this.
  Precomputation(Driver& driver, ir::Module once, const ir::Sizing& each, CompileOptions options);

  /// Whether these are the results for a launch's buffers, and for the values of its formulas. It allocates
  /// nothing.
  bool fits(const Precomputed& results, std::span<const Region> buffers,
            std::span<const Scalar> values) const;
  /// Results that fit and are in use already, or else new ones; a fault in making those is thrown. `given`
  /// are the caller's buffers, and `resident` the same on the device. Results as old as `outdated` are passed
  /// over.
  Shared get(std::span<const Region> given, std::span<const Region> resident, std::span<const Scalar> values,
             const Shared& outdated = {});
  /// Keeps these results in use, until it is given others.
  void retain(Shared results);

 private:
  Shared compute(std::span<const Region> given, std::span<const Region> resident,
                 std::span<const Scalar> values) const;
  /// By the binding numbers of `module_`.
  std::vector<Region> place(const ir::Schedule& schedule, std::span<const Region> resident) const;
  void run(const ir::Schedule& schedule, std::span<const Region> regions) const;

  Driver& driver_;
  ir::Module module_;
  std::unique_ptr<Code> code_;
  ir::SymbolicSchedule schedule_;
  std::vector<std::size_t> bindings_;  ///< For each of its buffers but scratch ones, that of a launch.
  std::vector<std::pair<const ir::Symbol*, std::size_t>> params_;  ///< With places among a launch's values.

  std::mutex mutex_;
  std::vector<std::weak_ptr<const Precomputed>> in_use_;  ///< The oldest first.
  Shared retained_;
};

}  // namespace kiln::detail
