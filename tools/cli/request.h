#pragma once

// PROGRAM and its NAME=VALUE words, as `ir-eval` and `ir-dump` take them.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <kiln/files.h>
#include <kiln/registry.h>

#include "ops/core/tuning.h"
#include "tools/cli/command_line.h"
#include "tools/cli/tensor_file.h"
#include "tools/cli/values.h"

namespace kiln::cli {

/// `--inputs`, `--fixture`, `--constant`, `--target`, `--invariant` and `--tuning`.
std::vector<Option> request_options();

/// A program with what it is run on.
struct Call {
  Program program;
  Arguments arguments;
};

/// A program with the params that are to be compiled in.
struct Specialization {
  Program program;
  std::map<std::string, Scalar> fixed;
};

/// An op or a `.kir` file, with the values that the command line gives it.
class Request {
 public:
  /// Reads every file that the program needs.
  explicit Request(const CommandLine& line);

  /// The tiling that is used on a back end whose own is `own`.
  Target target_for(const Target& own) const;

  /// Null for a `.kir` file.
  const OpDef* op() const { return op_ ? &*op_ : nullptr; }
  /// It starts as the file of `--tuning` or `--tune`.
  detail::TuningTable& tuning() { return tuning_; }

  /// Needs the data of every input.
  Call call(const Target& own) const { return call(own, reporting_tuning(own)); }
  Call call(const Target& own, const detail::TuningTable& tuning) const;
  /// Needs only types: each value that is given, and each dimension that is a number, fixes its param.
  Specialization specialization(const Target& own) const;

 private:
  void read_op(const OpDef& op, const std::vector<Setting>& settings, bool use_fixture);
  void read_text(const std::string& path, std::vector<Setting> settings, bool tunes);
  void read_setting(const Setting& setting);
  OpProgram tuned_op(const Target& target, const detail::TuningTable& tuning) const;
  /// With the `const`s that `tuning` has for it.
  Program tuned_text(const Target& target, const detail::TuningTable& tuning) const;
  /// Ours, after a warning if it has nothing for this program.
  const detail::TuningTable& reporting_tuning(const Target& own) const;
  /// Takes `name` from the last `--inputs` file that has it.
  std::optional<Tensor> stored(const std::string& name) const;

  std::string target_;
  std::vector<std::string> constant_;
  bool invariant_ = false;
  detail::TuningTable tuning_;
  std::string tuning_path_;  // Of `--tuning`.
  std::vector<TensorFile> files_;
  OpInputs inputs_;
  // One of these two holds.
  std::optional<OpDef> op_;
  std::optional<Program> text_program_;

  std::string text_;
  ParseOptions parse_options_;
  std::vector<std::string>
      configs_;  // For `--tune`: each combination of the values that are listed for `const`s.

  Attributes attributes_;
  std::map<std::string, Scalar> params_;
};

}  // namespace kiln::cli
