#pragma once

// A tiling is a value. A tuned op lists the `candidates` for its problem and target, its usual one first,
// lets `choose` pick one, and emits that. A candidate has a `config()`: text such as "tile=6x16,chunk=256",
// which a tuning file stores. A config that is no longer offered is passed over, so none can give a wrong
// result.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <kiln/op.h>

namespace kiln::detail {

/// What a Tuning holds.
struct TuningTable {
  struct Entry {
    std::string config;
    double ms = 0;  ///< Of the whole program that was timed, with this config and without.
    double untuned_ms = 0;
  };
  /// Is told of each choice, with the distinct configs on offer, and of whether an entry decided it.
  using Observer =
      std::function<void(const std::string& problem, const std::vector<std::string>& configs, bool is_tuned)>;

  /// By the target's text, and then the problem.
  std::map<std::pair<std::string, std::string>, Entry> entries = {};
  Observer observer = {};

  static TuningTable read(const std::string& path);
  /// Whole, or not at all.
  void write(const std::string& path) const;
  Tuning share() const;

  /// Null if it has no entries and no observer.
  static const TuningTable* of(const OpCall& call) { return call.tuning_.table_.get(); }
  static const std::string& op_id(const OpCall& call) { return call.op_.id; }
  static std::string problem_of_program(const std::string& name) { return "program " + name; }

  /// A position among `configs`.
  std::size_t choose(const Target& target, const std::string& problem,
                     const std::vector<std::string>& configs) const;
};

/// "a=1,b=x" as names and values. Throws if it is not such a list.
std::map<std::string, std::string> parse_config(std::string_view text);

}  // namespace kiln::detail

namespace kiln::ops {

/// `problem` must say all that the candidates depend on, but for the target.
template <class Tiling>
Tiling choose(const OpCall& call, const std::string& problem, const std::vector<Tiling>& candidates) {
  const detail::TuningTable* table = detail::TuningTable::of(call);
  if (table == nullptr) return candidates.front();
  std::vector<std::string> configs;
  configs.reserve(candidates.size());
  for (const Tiling& candidate : candidates) configs.push_back(candidate.config());
  return candidates[table->choose(call.target(), problem, configs)];
}

/// "f32[512,768]", in which a name counts as the target's assumed size.
std::string describe(const Target& target, DType type, const Dims& shape);
/// The op's id, `part`, and then that.
std::string describe(const OpCall& call, std::string_view part, DType type, const Dims& shape);

}  // namespace kiln::ops
