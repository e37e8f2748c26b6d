#pragma once

// Builds a Program in C++. Each call below is one declaration or statement of the language, and a mistake
// is thrown at once, as an Error at the caller's line. One builder is for one thread at a time.

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <kiln/error.h>
#include <kiln/expr.h>
#include <kiln/program.h>

namespace kiln {

/// A side of `tile_product`: the last two axes of a shared array or, on the left, a tile.
struct TileOperand {
  TileOperand(const Array& array, Dims leading = {}) : array(array), leading(std::move(leading)) {}

  Array array;
  Dims leading;  ///< An index for each axis before the last two.
  bool transposed = false;
};

inline TileOperand transpose(TileOperand operand) {
  operand.transposed = !operand.transposed;
  return operand;
}

/// The statements of one kernel. A name is only a label for dumps and messages, and may repeat.
class Kernel {
 public:
  using Body = std::function<void()>;
  using LoopBody = std::function<void(Expr counter)>;
  struct Id {
    Expr x, y, z;
  };

  const Id global_id, local_id, group_id, num_groups, group_size;
  const Expr local_index;

  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel() = default;

  /// Computes a value here, and names it.
  Expr let(const std::string& name, const Operand& value);
  Expr let(const std::string& name, DType type, const Operand& value);
  Var var(const std::string& name, const Operand& initial);
  Var var(const std::string& name, DType type, const Operand& initial);
  /// A private array of constant size, with every element set to `fill`.
  Array array(const std::string& name, DType type, const Dims& shape, const Operand& fill);
  /// Workgroup memory of constant size, unwritten at first. It lasts to the end of the kernel.
  Array shared(const std::string& name, DType type, const Dims& shape, const Site& site = {});

  /// An `otherwise` that is only another `if_` makes an `else if`.
  void if_(const Operand& condition, const Body& then, const Body& otherwise = {});
  /// Counts from `lo` up to `hi`, which is excluded.
  void for_(const std::string& name, const Operand& lo, const Operand& hi, const LoopBody& body);
  void for_(const std::string& name, const Operand& lo, const Operand& hi, const Operand& step,
            const LoopBody& body);
  /// The same loop, with a hint to unroll it.
  void unroll_for(const std::string& name, const Operand& lo, const Operand& hi, const LoopBody& body);
  void unroll_for(const std::string& name, const Operand& lo, const Operand& hi, const Operand& step,
                  const LoopBody& body);
  /// What `condition` reads is read again before each trip: `k.while_([&] { return i < n; }, [&] { ... })`.
  void while_(const std::function<Expr()>& condition, const Body& body, const Site& site = {});
  void while_(const Operand&, const Body&) = delete;  // A value never changes: pass [&] { return i < n; }.
  void break_(const Site& site = {});
  void continue_(const Site& site = {});
  /// Ends this invocation.
  void return_(const Site& site = {});

  /// An array that the workgroup's invocations hold between them. Only `parallel_for` reaches its elements.
  Array tile(const std::string& name, DType type, const Dims& shape, const Operand& fill);
  /// Each runs its body once for each element, on any invocation. The counts are constants.
  void parallel_for(const Operand& rows, const LoopBody& body);
  void parallel_for(const Operand& rows, const Operand& columns,
                    const std::function<void(Expr row, Expr column)>& body);
  /// Adds the matrix product of `left` and `right` to the tile `sums`.
  void tile_product(const Array& sums, const TileOperand& left, const TileOperand& right,
                    const Site& site = {});
  /// Each combines every row of `tile` into its element of `rows`, a tile of one dimension.
  void tile_sum(const Array& rows, const Array& tile, const Site& site = {});
  void tile_min(const Array& rows, const Array& tile, const Site& site = {});
  void tile_max(const Array& rows, const Array& tile, const Site& site = {});

  void barrier(const Site& site = {});
  void assert_(const Operand& condition, const std::string& message);
  /// Only the reference evaluator prints.
  void print(const std::string& label, const std::vector<Expr>& values = {}, const Site& site = {});
  /// A block whose name appears in dumps and in error messages.
  void region(const std::string& name, const Body& body, const Site& site = {});

 private:
  friend class Builder;
  explicit Kernel(std::shared_ptr<detail::Recorder> recorder);
  std::shared_ptr<detail::Recorder> recorder_;
};

/// Each has x, then perhaps y and z; what is left out is 1.
struct Grid {
  Dims workgroup = {};  ///< Invocations in a workgroup: constants.
  Dims groups = {};     ///< Workgroups: expressions over params.
};

/// Where a view's elements lie in its buffer, counted in the view's elements.
struct Layout {
  Dims strides = {};  ///< Dense if left out.
  Expr offset = 0;
};

/// Declarations are made outside the kernels, before or between them. A param, or a buffer that the caller
/// sees, needs a name of its own; any other name that repeats gets a suffix.
class Builder {
 public:
  explicit Builder(const std::string& name, const Site& site = {});
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() = default;

  /// A scalar given at launch. One that stands alone as a dimension of a given buffer is inferred.
  Expr param(const std::string& name, DType type, const Site& site = {});
  Expr param(const std::string& name, DType type, const Operand& default_value);
  /// A value computed from params, before any kernel.
  Expr let(const std::string& name, const Operand& value);
  /// Checked before any kernel runs. If it fails, the program's caller gets `message` under `code`.
  void require(const Operand& condition, const std::string& message,
               ErrorCode code = ErrorCode::requirement_failed);

  Array read(const std::string& name, DType type, const Dims& shape, const Site& site = {});
  /// A `read` buffer that will not change between launches. Kernels that depend only on such buffers run
  /// once.
  Array read_constant(const std::string& name, DType type, const Dims& shape, const Site& site = {});
  Array read_write(const std::string& name, DType type, const Dims& shape, const Site& site = {});
  /// `fill` is a constant that the buffer holds before the first kernel.
  Array write(const std::string& name, DType type, const Dims& shape, const Operand& fill = {},
              const Site& site = {});
  Array scratch(const std::string& name, DType type, const Dims& shape, const Operand& fill = {},
                const Site& site = {});
  /// A window on a buffer. Its type may differ only from that of a `read` buffer.
  Array view(const std::string& name, DType type, const Dims& shape, const Array& buffer,
             const Layout& layout = {}, const Site& site = {});

  /// Calls `body` once, now. Kernels run in the order in which they are added.
  void kernel(const std::string& name, const Grid& grid, const std::function<void(Kernel&)>& body,
              const Site& site = {});
  /// Puts the body of each kernel that `kernels` adds in a region of this name.
  void region(const std::string& name, const std::function<void()>& kernels);

  /// Validates the program and hands it over. The builder is then spent.
  Program finish(const Site& site = {});

 private:
  friend struct detail::Build;
  std::shared_ptr<detail::Recorder> recorder_;
};

}  // namespace kiln
