#pragma once

// Records op calls on symbolic tensors, and yields one ordinary Program. <kiln/graph_ops.h> has the library's
// ops as functions. A mistake is thrown at once, as an Error at the caller's line, and leaves the graph
// usable.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <kiln/registry.h>

namespace kiln {

namespace detail::graph {
struct Access;
class Recording;
}  // namespace detail::graph

/// One dimension in a graph: a number, a name, or what `Value::dim` gives. A name is a u32 param of the
/// program, and the same name is the same size.
class Dim {
 public:
  template <std::integral T>
  Dim(T number) : size_(static_cast<std::int64_t>(number)) {}
  /// A name goes in double quotes: 'n' would be 110.
  Dim(char) = delete;
  Dim(bool) = delete;
  Dim(std::string name) : size_(std::move(name)) {}
  Dim(const char* name) : size_(std::string(name)) {}

  /// Absent if it is known only at launch.
  std::optional<std::int64_t> number() const;

 private:
  friend struct detail::graph::Access;
  using Derived = std::pair<std::shared_ptr<detail::graph::Recording>, std::size_t>;
  explicit Dim(Derived size) : size_(std::move(size)) {}
  std::variant<std::int64_t, std::string, Derived> size_;
};

/// A tensor in a graph: a type and a shape, with no data. It never changes; assigning only rebinds the C++
/// name.
class Value {
 public:
  /// No value, which stands for an optional input that is left out.
  Value() = default;

  DType dtype(const Site& site = {}) const;
  std::vector<Dim> shape(const Site& site = {}) const;
  /// A negative axis counts from the end.
  Dim dim(int axis, const Site& site = {}) const;
  /// "f32[batch, 64]"
  std::string to_string() const;

 private:
  friend struct detail::graph::Access;
  std::shared_ptr<detail::graph::Recording> recording_;
  std::size_t id_ = 0;
};

struct GraphOptions {
  Target target = Target::cpu();
  /// Otherwise each pointwise op is a kernel of its own.
  bool fuse = true;
  Tuning tuning = {};
  bool invariant = false;  ///< Gives the target `Target::Feature::invariant`.
};

/// One graph is for one thread at a time.
class Graph {
 public:
  /// Its calls are to the ops of `registry`, which it copies.
  explicit Graph(const std::string& name, Registry registry = Registry::builtin(), const Site& site = {});
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  /// A buffer that the caller gives under this name: data, a weight, or state to `update`.
  Value input(const std::string& name, DType type, const std::vector<Dim>& shape, const Site& site = {});
  /// The same, with the type and shape of a tensor.
  Value input(const std::string& name, const Tensor& like, const Site& site = {});
  /// An input that will not change between launches. What is computed from such inputs alone is computed
  /// once.
  Value weight(const std::string& name, DType type, const std::vector<Dim>& shape, const Site& site = {});
  Value weight(const std::string& name, const Tensor& like, const Site& site = {});
  /// `value` at every position. It takes no memory.
  Value constant(DType type, Scalar value, const std::vector<Dim>& shape = {}, const Site& site = {});
  /// 0, 1, 2 and so on, below `size`. It takes no memory.
  Value arange(DType type, const Dim& size, const Site& site = {});

  /// Makes `value` a result of the program.
  void output(const std::string& name, const Value& value, const Site& site = {});
  /// A run leaves `value` in the memory of `input`. Within the graph, `input` still means what the run found
  /// there.
  void update(const Value& input, const Value& value, const Site& site = {});

  /// Takes every input, and computes only what the outputs and updates so far need. The graph can be added to
  /// and built again.
  Program program(const GraphOptions& options = {}, const Site& site = {}) const;

 private:
  std::shared_ptr<detail::graph::Recording> recording_;
};

/// Calls any op of the graph's registry, with its inputs in the order that it lists them, for its first
/// output.
Value call(std::string_view op, const std::vector<Value>& inputs, const Attributes& attributes = {},
           const Site& site = {});
/// The same with named inputs, for all its outputs.
std::map<std::string, Value> call_by_name(std::string_view op, const std::map<std::string, Value>& inputs,
                                          const Attributes& attributes = {}, const Site& site = {});

/// The gradient of `loss`, a float of one element, with respect to each of `values`. It is zeros for one that
/// the loss does not depend on.
std::vector<Value> gradients(const Value& loss, const std::vector<Value>& values, const Site& site = {});
/// The same elements, through which no gradient passes.
Value detach(const Value& x, const Site& site = {});

// Views: they move no data, unless a reshape joins axes that are not neighbours in memory.

/// One dimension may be -1, for what is left.
Value reshape(const Value& x, const std::vector<Dim>& shape, const Site& site = {});
/// For each axis of the result, that of `x`.
Value transpose(const Value& x, const std::vector<int>& axes, const Site& site = {});
/// Repeats `x` along its axes of size 1, and along new ones in front.
Value broadcast(const Value& x, const std::vector<Dim>& shape, const Site& site = {});

/// Python's start:end:step. A negative position counts from the end.
struct Slice {
  std::optional<std::int64_t> start = {};
  std::optional<std::int64_t> end = {};
  std::int64_t step = 1;
};
/// Along an axis whose size is known only at launch, the positions must exist: they are not clamped.
Value slice(const Value& x, int axis, const Slice& range, const Site& site = {});
/// Slices of these lengths, one after another. They must add up to the axis.
std::vector<Value> split(const Value& x, int axis, const std::vector<std::int64_t>& lengths,
                         const Site& site = {});

}  // namespace kiln
