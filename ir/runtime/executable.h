#pragma once

#include <map>
#include <memory>
#include <string>

#include "ir/launch/schedule.h"
#include "ir/runtime/driver.h"
#include "ir/runtime/precomputed.h"

namespace kiln::detail {

struct ExecutableState {
  ExecutableState(std::shared_ptr<Driver> owner, Program source, const CompileOptions& options);

  const ir::Module& module() const { return ir::module_of(program); }
  /// Throws if a fixed param is given another value.
  void check_fixed(const Arguments& arguments) const;
  /// The arguments, so checked, with the fixed params among them.
  Arguments with_fixed(Arguments arguments) const;

  std::shared_ptr<Driver> driver;
  /// As it was given, but for the kernels that run once. Messages about arguments point into it.
  Program program;
  std::map<std::string, Scalar> fixed;
  std::unique_ptr<Code> code;
  ir::SymbolicSchedule schedule;
  std::unique_ptr<Precomputation> once;  ///< Null if no kernel runs once.
};

}  // namespace kiln::detail
