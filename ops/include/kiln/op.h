#pragma once

// How an op is defined. To find and run one, see <kiln/registry.h>.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <kiln/arguments.h>
#include <kiln/attributes.h>
#include <kiln/builder.h>
#include <kiln/compare.h>
#include <kiln/target.h>
#include <kiln/tuning.h>
#include <kiln/view.h>

namespace kiln {

class OpCall;

struct InputInfo {
  std::string name;
  bool optional = false;
  DType list_type = f32;  ///< What a bare list on the command line becomes. Beside an f64, f32 becomes f64.
  /// The op loads each element once, so a graph may compute it there instead of storing it first.
  bool read_once = false;
  /// A graph passes it no gradient, and does not miss one: a loss's target. An op that has a flag
  /// `detach_NAME` lets its caller turn that off.
  bool detached = false;
};

struct AttributeInfo {
  std::string name;
  Attribute::Kind kind = Attribute::Kind::number;
  std::optional<Attribute> default_value = {};  ///< Without one, the op finds it absent unless it is given.
  std::string summary = {};
  std::vector<std::string> choices = {};  ///< The words that it may be, whatever its kind.
};

/// A test case. Its expected outputs come from somewhere other than kiln.
struct Fixture {
  TensorMap inputs = {};
  Attributes attributes = {};
  TensorMap expected = {};
};

/// One element of an output, from that of each input at the same position, in its tensor's type.
/// The result is cast to the output's.
using ElementRule = std::function<Expr(const std::string& output, const std::map<std::string, Expr>& inputs,
                                       const Attributes& attributes)>;

/// An entry of the registry.
struct OpDef {
  std::string id;
  std::string category = {};
  std::string summary = {};
  std::vector<InputInfo> inputs = {};
  std::vector<std::string> outputs = {};  ///< All that it can give; attributes may ask for fewer.
  std::vector<AttributeInfo> attributes = {};
  /// An f16 or bf16 result is also allowed one unit in its last place.
  Tolerance tolerance = {.rtol = 1e-5, .atol = 1e-6};
  std::vector<Fixture> fixtures = {};
  std::string backward = {};  ///< The id of the op that gives its gradients, if there is one.
  /// Makes even the dimensions that are given as numbers params, so that one program serves every size.
  bool sizes_at_launch = false;
  /// Checks the inputs, asks for the outputs and adds the kernels. It may be called more than once.
  std::function<void(OpCall&)> emit = {};
  /// Only of a pointwise op: what `emit` computes, for a graph to fuse. `pointwise` fills it in.
  ElementRule element = {};
};

/// What an op asks for when it wants somewhere to put a result.
struct OutputRequest {
  std::string name;
  TensorType type = {};
  std::string over = {};  ///< The input whose memory it is to take, if any.
};

/// The tensors of one use of an op.
struct OpOperands {
  std::map<std::string, TensorType> types = {};  ///< Of each input that is given.
  std::function<View(const std::string& input)> view = {};
  std::function<Sink(const OutputRequest& output)> sink = {};
  std::set<std::string> constant = {};  ///< The inputs that do not change between launches.
};

/// Adds the op's kernels to `builder`, in a region named by its id.
void emit(const OpDef& op, Builder& builder, const OpOperands& operands, const Attributes& attributes = {},
          const Target& target = Target::cpu(), const Tuning& tuning = {});

/// All that an op's `emit` is given. An Error that it throws gets the op's id put in front of its message.
class OpCall {
 public:
  OpCall(const OpCall&) = delete;
  OpCall& operator=(const OpCall&) = delete;
  ~OpCall() = default;

  Builder& builder() const { return builder_; }
  const Target& target() const { return target_; }
  /// Checked against the op's AttributeInfo, with the defaults filled in.
  const Attributes& attributes() const { return attributes_; }

  bool has(const std::string& input) const { return operands_.types.contains(input); }
  /// Whether the input does not change between launches. A kernel that reads only such inputs, writes only
  /// scratch buffers and uses no size that is given at launch then runs once.
  bool is_constant(const std::string& input) const { return operands_.constant.contains(input); }
  /// Asking only for its type does not make an input a buffer of the program.
  const TensorType& type(const std::string& input) const;
  // Call these three outside the kernels.
  View input(const std::string& name) const;
  Sink output(const std::string& name, const TensorType& type) const;
  /// An output that replaces an input, in its memory. Load each element before storing it.
  Sink output_over(const std::string& name, const std::string& input) const;

  // Checks, whose messages name both sides. What depends on a param is checked at launch.

  /// Throws now if `condition` is a comparison of numbers that is false.
  void require(const Expr& condition, const std::string& message, ErrorCode code, const std::string& fix,
               const Site& site = {}) const;
  void expect_dtype(const std::string& input, const std::vector<DType>& allowed) const;
  /// f16, bf16, f32 or f64.
  void expect_float(const std::string& input) const;
  void expect_same_dtype(const std::string& input, const std::string& other) const;
  void expect_rank(const std::string& input, std::size_t rank) const;
  /// `reason` says where `shape` comes from: "the shape of `prediction`".
  void expect_shape(const std::string& input, const Dims& shape, const std::string& reason) const;
  /// A dimension that the op needs to be a number. A negative axis counts from the end.
  std::int64_t fixed_dim(const std::string& input, int axis) const;

 private:
  friend void emit(const OpDef&, Builder&, const OpOperands&, const Attributes&, const Target&,
                   const Tuning&);
  friend struct detail::TuningTable;
  OpCall(const OpDef& op, Builder& builder, const OpOperands& operands, Attributes attributes,
         const Target& target, const Tuning& tuning)
      : op_(op),
        builder_(builder),
        operands_(operands),
        attributes_(std::move(attributes)),
        target_(target),
        tuning_(tuning) {}

  const OpDef& op_;
  Builder& builder_;
  const OpOperands& operands_;
  Attributes attributes_;
  Target target_;
  const Tuning& tuning_;
};

/// The type to compute in: f32 for f16 and bf16, otherwise the type itself.
constexpr DType compute_type(DType type) { return type == f16 || type == bf16 ? f32 : type; }

}  // namespace kiln
