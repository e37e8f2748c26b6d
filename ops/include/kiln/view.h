#pragma once

// What an op reads from and writes to. Either may be a buffer or a computation, so strides, casts and
// fusion are composed at build time.

#include <functional>
#include <optional>
#include <string>

#include <kiln/builder.h>

namespace kiln {

/// A tensor's type while a program is built. Each dimension is a u32: a constant, or an expression over
/// params.
struct TensorType {
  DType dtype = f32;
  Dims shape = {};

  /// The number of elements.
  Expr size() const;
  /// "f32[rows, 1024]"
  std::string to_string() const;
};

namespace detail {

struct ViewAccess;

/// What View and Sink share.
class Window {
 public:
  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Dims& shape() const { return type_.shape; }
  /// Whether it lies in row-major order, so that reshaping costs nothing.
  bool is_dense() const;

 protected:
  friend struct ViewAccess;
  explicit Window(TensorType type);
  explicit Window(const Array& array);
  TensorType type_;
  std::optional<Array> array_;
  bool reshapes_freely_ = false;
};

}  // namespace detail

/// A shape and a way to load.
class View : public detail::Window {
 public:
  using Load = std::function<Expr(const Dims& indices)>;

  View(const Array& array) : Window(array) {}
  View(TensorType type, Load load) : Window(std::move(type)), load_(std::move(load)) {}

  /// The element, of type `dtype()`. Each index is a u32.
  Expr load(const Dims& indices, const Site& site = {}) const;
  /// The same elements, in row-major order, under another shape; `{type().size()}` makes them flat.
  /// Call it outside the kernels.
  View reshape(const Dims& shape, const Site& site = {}) const;
  /// Its bytes, in row-major order, as elements of another type, as a `view` in `.kir` sees a buffer's. Call
  /// it outside the kernels.
  View retype(DType type, const Dims& shape, const Layout& layout = {}, const Site& site = {}) const;

 private:
  friend struct detail::ViewAccess;
  Load load_;
  std::function<View(const Dims& shape)> reshape_;
  std::optional<DType> widened_from_;
};

/// A shape and a way to store. An op stores each element exactly once, and never reads it back.
class Sink : public detail::Window {
 public:
  using Store = std::function<void(const Dims& indices, const Expr& value)>;

  Sink(const Array& array) : Window(array) {}
  Sink(TensorType type, Store store) : Window(std::move(type)), store_(std::move(store)) {}

  /// Casts `value` to `dtype()` and stores it.
  void store(const Dims& indices, const Expr& value, const Site& site = {}) const;
  /// As View::reshape.
  Sink reshape(const Dims& shape, const Site& site = {}) const;

 private:
  friend struct detail::ViewAccess;
  Store store_;
  std::function<Sink(const Dims& shape)> reshape_;
};

}  // namespace kiln
