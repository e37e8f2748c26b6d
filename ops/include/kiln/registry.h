#pragma once

// Finding, building, running and checking ops.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <kiln/arguments.h>
#include <kiln/device.h>
#include <kiln/op.h>

namespace kiln {

/// An input without its data. A dimension that is a name becomes a param; the same name is the same size.
struct TensorSpec {
  using Dim = std::variant<std::int64_t, std::string>;

  DType dtype = f32;
  std::vector<Dim> shape = {};
  bool strided = false;  ///< Its strides are given at launch, so it may be any view of a tensor.

  /// Reads "f32[rows,1024]" or "f16[]".
  static TensorSpec parse(std::string_view text);
  /// Strided unless the tensor is contiguous.
  static TensorSpec of(const Tensor& tensor);
};

/// An op's inputs, by name. Only the type and shape of a tensor go into a program.
using OpInputs = std::map<std::string, std::variant<Tensor, TensorSpec>>;
OpInputs to_inputs(const TensorMap& tensors);

struct BuildOptions {
  Target target = Target::cpu();
  /// Other names for the buffers of inputs and outputs: {{"input", "x"}, {"out", "y"}}.
  std::map<std::string, std::string> names = {};
  Tuning tuning = {};
  bool invariant = false;  ///< Gives the target `Target::Feature::invariant`.
  /// The inputs that will not change between launches, under the op's own names. The op may pack them, once.
  std::vector<std::string> constant = {};
};

/// An op, applied to plain buffers.
class OpProgram {
 public:
  /// A mistake in a rank, shape, type or attribute is thrown here, unless it depends on a named dimension.
  OpProgram(const OpDef& op, const OpInputs& inputs, const Attributes& attributes = {},
            const BuildOptions& options = {});

  const Program& program() const;
  /// What to run the program with, from tensors under the op's own input names. An input whose values the
  /// op does not read may be a TensorSpec, or be left out.
  Arguments arguments(const OpInputs& inputs) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// A way to run a program: `evaluate`, or compiling it for a device and running that.
using Runner = std::function<TensorMap(const Program& program, const Arguments& arguments)>;

/// Runs each of the op's fixtures at the target's tiling, and throws `mismatch` for the first output that
/// is outside the op's tolerance. Without a runner it uses the reference evaluator, which also finds faults.
void check(const OpDef& op, const Target& target = Target::cpu(), const Runner& runner = {});

/// A set of ops, as a value.
class Registry {
 public:
  /// Kiln's own ops.
  static Registry builtin();

  /// Throws if the id is taken.
  void add(OpDef op);
  /// Adds all of a family, such as an op and its backward, or none.
  void add(const std::vector<OpDef>& family);
  /// Adds the program as an op under its name, and its derived gradient as NAME_backward. The inputs are its
  /// `read` and `read_write` buffers, and the second kind gives an output `new_NAME`. A param that is no
  /// input's dimension is an attribute.
  void add(const Program& program, const std::vector<Fixture>& fixtures = {});

  bool contains(std::string_view id) const { return ops_.contains(id); }
  /// Throws, with the nearest id, if there is no such op.
  const OpDef& at(std::string_view id) const;
  /// In alphabetical order.
  std::vector<std::string> ids() const;

  /// Builds an op and runs it once on the reference evaluator. No input is changed.
  TensorMap run(std::string_view id, const OpInputs& inputs, const Attributes& attributes = {}) const;
  /// The same on a device. Each call compiles: to run an op often, compile its OpProgram once.
  TensorMap run(const Device& device, std::string_view id, const OpInputs& inputs,
                const Attributes& attributes = {}) const;

 private:
  std::map<std::string, OpDef, std::less<>> ops_;
};

}  // namespace kiln
