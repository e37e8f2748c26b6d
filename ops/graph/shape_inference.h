#pragma once

// What an op would do with some inputs, found by emitting it into a builder that is thrown away.

#include <map>
#include <set>
#include <string>

#include "ops/core/expr_pool.h"

namespace kiln::detail::graph {

struct InferredShapes {
  std::map<std::string, Type> outputs = {};
  std::set<std::string> needed = {};             ///< The inputs of which more than the type matters.
  std::map<std::string, std::string> over = {};  ///< From an output to the input whose memory it takes.
  /// By output, for a pointwise op. A hole's number is the input's place in the op's list.
  std::map<std::string, ExprId> formulas = {};
};

/// Equal for calls that emit the same.
std::string key_of(const OpDef& op, const std::map<std::string, Type>& inputs, const Attributes& attributes,
                   const Target& target);

/// Remembers its answers, since a model makes the same call in each layer.
class ShapeInference {
 public:
  explicit ShapeInference(ExprPool& pool) : pool_(pool) {}

  /// Throws the op's errors as made at `where`.
  const InferredShapes& of(const OpDef& op, const std::map<std::string, Type>& inputs,
                           const Attributes& attributes, const Target& target, Where where);

 private:
  ExprPool& pool_;
  std::map<std::string, InferredShapes> known_;
};

/// Runs `action`, and moves an Error from it to `where`. Its own place becomes a note.
void blaming(Where where, const std::function<void()>& action);

}  // namespace kiln::detail::graph
