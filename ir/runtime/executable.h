#pragma once

#include <map>
#include <memory>
#include <string>

#include "ir/launch/schedule.h"
#include "ir/runtime/driver.h"
#include "ir/runtime/precomputed.h"
#include "ir/runtime/profile.h"

namespace kiln::detail {

struct ExecutableState {
  ExecutableState(std::shared_ptr<Driver> owner, const ir::Module& source, const CompileOptions& options);

  const ir::Module& module() const { return skeleton.module; }
  /// Throws if a fixed param is given another value.
  void check_fixed(const Arguments& arguments) const;
  /// The arguments, so checked, with the fixed params among them.
  Arguments with_fixed(Arguments arguments) const;

  std::shared_ptr<Driver> driver;
  std::map<std::string, Scalar> fixed;
  std::unique_ptr<Code> code;
  /// Of the program as it was given, but for the kernels that run once. Messages about arguments point into
  /// it.
  ir::Skeleton skeleton;
  ir::SymbolicSchedule schedule;
  std::unique_ptr<Precomputation> once;  ///< Null if no kernel runs once.
};

}  // namespace kiln::detail
