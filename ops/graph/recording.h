#pragma once

// What a graph writes down: its values, in an order in which operands come first, and the tape of op calls.

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <kiln/graph_ops.h>

#include "ops/graph/shape_inference.h"
#include "ops/graph/strided.h"

namespace kiln::detail::graph {

using NodeId = std::size_t;
using CallId = std::size_t;
using Nodes = std::map<std::string, NodeId>;

/// What must hold of sizes that only a launch knows.
struct Requirement {
  ExprId condition;
  std::string message;
};

struct Node {
  enum class Kind : std::uint8_t {
    input,
    arange,
    formula,  ///< Pointwise, over operands of its own shape; a constant has none.
    result,   ///< An output of a call that has kernels of its own.
    // Views of one operand.
    reshape,
    detach,
    transpose,
    broadcast,
    slice,
  };

  Kind kind;
  Type type;
  Where where;
  std::map<std::size_t, NodeId> operands = {};  ///< By the hole that each fills; a view's is number 0.
  std::string name = {};                        ///< An input's.
  ExprId formula = {};
  std::vector<Pick> picks = {};     ///< Of a transpose, a broadcast or a slice.
  std::optional<CallId> call = {};  ///< The call that gave it, through which its gradient goes.
  std::vector<Requirement> requirements = {};
  bool is_weight = false;  ///< An input that does not change between launches.

  bool is_view() const { return kind >= Kind::reshape; }
};

struct Call {
  const OpDef* op;
  Attributes attributes;
  Where where;
  Nodes inputs;
  Nodes outputs = {};
  NodeId first = 0;  ///< The lowest of the outputs.
};

/// A value that the caller gets: under a name of its own, or in the memory of an input.
struct Result {
  std::string name;
  NodeId value;
  Where where;
  std::optional<NodeId> input = {};
};

class Recording : public std::enable_shared_from_this<Recording> {
 public:
  Recording(const std::string& name, Registry registry, Where where);

  const std::string name;
  const Registry registry;
  ExprPool pool;
  std::deque<Node> nodes;
  std::deque<Call> calls;
  std::vector<Result> results;

  const Type& type(NodeId id) const { return nodes[id].type; }
  ExprId size(NodeId id) { return pool.product(type(id).shape); }
  /// "[rows, 4]"
  std::string format(const ExprIds& shape);
  std::string format(const Type& type) { return std::string(name_of(type.dtype)) + format(type.shape); }

  /// Checks the node against the language's limits.
  NodeId add(Node node);
  /// Throws unless `name` may be that of a buffer, and is free.
  void claim(const std::string& name, Where where);
  ExprId named_size(const std::string& name, Where where);
  /// Has `node` require that two sizes are equal, unless that is known, and throws if they cannot be.
  void expect_equal(Node& node, ExprId a, ExprId b, const std::string& message, const std::string& fix);

  NodeId constant(DType type, Scalar value, const ExprIds& shape, Where where);
  NodeId reshape(NodeId x, const ExprIds& shape, Where where);
  NodeId transpose(NodeId x, const std::vector<std::size_t>& axes, Where where);
  NodeId broadcast(NodeId x, const ExprIds& shape, Where where);
  /// Of one part or more.
  NodeId concat(std::span<const NodeId> parts, int axis, Where where);

  const OpDef& op(std::string_view id, Where where) const;
  const InferredShapes& infer(const OpDef& op, const Nodes& inputs, const Attributes& attributes, Where where,
                              const Target& target = Target::cpu());
  /// Records a call, and returns its outputs.
  Nodes call(const OpDef& op, Nodes inputs, const Attributes& attributes, Where where);
  /// The same with inputs in the op's order, for its first output.
  NodeId call(std::string_view id, const std::vector<std::optional<NodeId>>& inputs,
              const Attributes& attributes, Where where);
  /// Has a call give one more output, by the flag `return_NAME`, if its op has that.
  void ask_for(CallId id, const std::string& output);

 private:
  bool is_pointwise(const InferredShapes& inferred, const Nodes& inputs) const;

  Builder names_;  ///< It checks names by the language's rules, and prints sizes.
  BuiltSizes sizes_;
  ShapeInference inference_;
};

/// The graph's way into its public handles.
struct Access {
  /// Throws if the value is absent.
  static Recording& recording(const Value& value, Where where);
  /// Throws unless the value is one of the recording's.
  static NodeId node(Recording& recording, const Value& value, Where where);
  static bool is_absent(const Value& value) { return !value.recording_; }
  static Value value(Recording& recording, NodeId id);
  static const Value& value(const ValueOperand& operand) { return operand.value_; }
  static Where where(const ValueOperand& operand) { return operand.where_; }

  static ExprId size(Recording& recording, const Dim& dim, Where where);
  static ExprIds sizes(Recording& recording, const std::vector<Dim>& shape, Where where);
  static Dim dim(Recording& recording, ExprId size);
};

/// Throws if a number was forced into the enum.
void expect_dtype(DType type, Where where);

/// An axis of a value; a negative one counts from the end.
std::size_t axis_of(Recording& recording, NodeId id, int axis, Where where);

}  // namespace kiln::detail::graph

namespace kiln {
/// Not in the public headers, where it would clash with a user's own `graph`.
namespace graph = detail::graph;
}  // namespace kiln
