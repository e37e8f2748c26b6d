#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <kiln/arguments.h>

#include "ir/launch/sizes.h"
#include "ir/runtime/driver.h"

namespace kiln::ir {

struct Binding {
  Sizes sizes;
  /// By binding number: the caller's memory for each buffer that was given, as a contiguous tensor of the
  /// buffer's type and size.
  std::vector<std::optional<Tensor>> tensors;
  /// By binding number: a window on the same memory, as the caller gave it, for the buffer or for a view.
  std::vector<std::optional<Tensor>> as_given;
};

/// Matches arguments to a module's declarations, infers params, and checks all that must hold before any
/// kernel runs: types, shapes, each `require`, sizes that are negative or overflow, and that every view lies
/// inside its buffer and reaches no further than element 2^32 - 2. It looks at no tensor's contents, and
/// leaves their devices to ir/runtime/staging.h.
Binding bind_arguments(const Sizing& sizing, const Arguments& arguments);

/// Does that many times over, for arguments of which some change, and allocates only to throw.
class Binder {
 public:
  /// The sizing must outlive it.
  explicit Binder(const Sizing& sizing);
  Binder(const Binder&) = delete;
  Binder& operator=(const Binder&) = delete;
  ~Binder() = default;

  /// Binds the arguments that were kept, with `changes` in the place of their namesakes. What follows is
  /// valid while `changes` lives.
  void match(const Arguments& changes);
  /// The part of that which gives `values`. Buffers may be missing.
  void infer(const Arguments& changes);
  /// Keeps the arguments of a `match` that has not thrown.
  void keep();

  /// Of the sizing's formulas.
  const std::vector<Scalar>& values() const { return values_; }
  // These four take a binding number.
  /// Whether the changes name the buffer, or a view of it.
  bool is_changed(std::size_t binding) const { return buffers_[binding].is_changed; }
  /// What was given for the buffer or for a view of it, or null.
  const Tensor* given(std::size_t binding) const { return buffers_[binding].tensor; }
  /// The memory of the whole buffer, if it was given.
  void region(std::size_t binding, detail::Region& into) const;
  void shape(std::size_t binding, Shape& into) const;

 private:
  struct Buffer;
  struct Param {
    const Decl* decl;
    Scalar* value;  ///< In `params_by_symbol_`.
    std::optional<Scalar> kept = {}, given = {};
    const Buffer* inferred_from = nullptr;
    bool is_arbitrary = false;  ///< It is a stride for which any value will do.
  };
  /// A dimension, a stride or an offset.
  struct Size {
    std::size_t position = 0;  ///< Among the formulas.
    Param* param = nullptr;    ///< If it is no more than that.
  };
  /// A buffer or a view.
  struct Array {
    const Decl* decl;
    Buffer* buffer;
    std::vector<Size> dims = {}, strides = {};
    std::optional<Size> offset = {};
    std::size_t elements = 0;  ///< Among the formulas.

    const Symbol& symbol() const { return *decl->symbol; }
    /// Whether any shape of the right size will do.
    bool is_flattened() const { return !symbol().base && dims.size() == 1; }
  };
  struct Buffer {
    const Array* own = nullptr;
    const Array* kept_as = nullptr;
    std::optional<Tensor> kept = {};
    const Array* given_as = nullptr;
    const Tensor* tensor = nullptr;
    bool is_changed = false;
    std::size_t offset = 0, bytes = 0;  ///< In the tensor's memory.

    std::int64_t dim(std::size_t axis) const;
    std::string text() const;
  };
  struct Name {
    const Decl* decl;
    Param* param = nullptr;
    const Array* array = nullptr;
  };
  struct Extent {
    std::uintptr_t space;
    std::uint64_t start, end;
    const Buffer* buffer;
  };

  void declare_array(const Decl& decl);
  [[noreturn]] void fail(const Decl& decl, ErrorCode code, std::string message, std::string fix) const;
  void accept(const Arguments& changes);
  void accept_param(Param& param, const Argument& argument) const;
  void accept_tensor(const Array& array, const Argument& argument) const;
  void infer_param(const Size& size, std::int64_t value, const Buffer& from) const;
  void infer_from(const Buffer& buffer) const;
  void evaluate();
  void check_geometry(const Buffer& buffer) const;
  void locate(Buffer& buffer) const;
  void check_aliasing();

  const Sizing& sizing_;
  const Module& module_;
  // These three point into each other, so they never grow past what was reserved.
  std::vector<Param> params_;
  std::vector<Array> arrays_;
  std::vector<Buffer> buffers_;  ///< By binding number.
  std::unordered_map<std::string_view, Name> names_;
  Params params_by_symbol_;
  std::vector<Scalar> values_;
  std::vector<Extent> extents_;
};

/// `value` in the type of the param called `name`. Throws if there is no such param, or it does not fit.
Scalar fit_param(const Module& module, const std::string& name, Scalar value);

}  // namespace kiln::ir
