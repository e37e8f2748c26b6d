#include <kiln/view.h>

#include <algorithm>

#include <fmt/core.h>

#include "ir/builder/reflection.h"
#include "ops/core/shapes.h"
#include "ops/core/view_access.h"

namespace kiln {

namespace {

void expect_indices(const TensorType& type, const Dims& indices, const Site& site) {
  if (indices.size() == type.shape.size()) return;
  detail::fail(detail::where_of(site), ErrorCode::type_mismatch,
               fmt::format("a tensor of type {} is given {} indices", type.to_string(), indices.size()),
               "give one index for each dimension.");
}

void expect_same_size(const TensorType& type, const Dims& shape, const Site& site) {
  const auto before = ops::fixed(type.size());
  const auto after = ops::fixed(ops::product(shape));
  if (!before || !after || before == after) return;
  detail::fail(detail::where_of(site), ErrorCode::shape_mismatch,
               fmt::format("{} cannot be reshaped to {}", type.to_string(), ops::format(shape)),
               "give a shape with the same number of elements.");
}

/// The indices into `to` of the element at `indices` in `from`. Axes that both have at one end are not
/// divided.
Dims translate(const Dims& indices, const Dims& from, const Dims& to) {
  Dims result(to.size());
  std::size_t from_rank = from.size();
  std::size_t to_rank = to.size();
  while (from_rank > 0 && to_rank > 0) {
    if (ops::same(from[from_rank - 1], to[to_rank - 1])) {
      result[--to_rank] = indices[--from_rank];
    } else if (ops::fixed(to[to_rank - 1]) == 1) {
      result[--to_rank] = cast(u32, 0);
    } else {
      break;
    }
  }
  std::size_t first = 0;
  for (; first + 1 < std::min(from_rank, to_rank) && ops::same(from[first], to[first]); ++first)
    result[first] = indices[first];
  Expr flat = cast(u32, 0);
  for (std::size_t axis = first; axis < from_rank; ++axis)
    flat = axis == first ? indices[axis] : flat * from[axis] + indices[axis];
  while (to_rank > first + 1) {
    --to_rank;
    result[to_rank] = flat % to[to_rank];
    flat = flat / to[to_rank];
  }
  if (to_rank > first) result[first] = flat;
  return result;
}

DType unsigned_like(DType type) {
  return size_of(type) == 1 ? u8 : size_of(type) == 2 ? u16 : size_of(type) == 4 ? u32 : u64;
}

/// Element `index` of the little-endian bytes of `flat`, as a `type`.
Expr load_as(const View& flat, DType type, const Expr& index) {
  if (type == flat.dtype()) return flat.load({index});
  const auto have = static_cast<std::uint32_t>(size_of(flat.dtype())),
             want = static_cast<std::uint32_t>(size_of(type));
  const DType word = std::max(have, want) == 8 ? u64 : u32;
  const auto bits = [&](const Expr& at) {
    return cast(word, bitcast(unsigned_like(flat.dtype()), flat.load({at})));
  };
  Expr value = have >= want ? bits(index / (have / want)) >> cast(word, index % (have / want) * (8 * want))
                            : bits(index * (want / have));
  for (std::uint32_t part = 1; part < want / have; ++part)
    value = value | bits(index * (want / have) + part) << (8 * have * part);
  return bitcast(type, cast(unsigned_like(type), value));
}

}  // namespace

Expr TensorType::size() const { return ops::product(shape); }

std::string TensorType::to_string() const { return std::string(name_of(dtype)) + ops::format(shape); }

detail::Window::Window(TensorType type) : type_(std::move(type)) {
  for (Expr& dim : type_.shape) dim = cast(u32, dim);
}

detail::Window::Window(const Array& array) : Window(TensorType{array.type(), array.shape()}) {
  array_ = array;
}

bool detail::Window::is_dense() const {
  if (!array_) return reshapes_freely_;
  const ir::Symbol& symbol = *symbol_of(*array_);
  return symbol.root().kind == ir::SymbolKind::buffer && symbol.strides.empty();
}

Dims detail::ViewAccess::strides(const Window& window) {
  return window.array_ ? strides_of(*window.array_) : Dims();
}

bool detail::ViewAccess::runs_along(const Window& window, std::size_t from_end) {
  const Dims all = strides(window);
  if (all.empty()) return from_end == 1 && window.array_ && window.is_dense();
  return all.size() >= from_end && ops::fixed(all[all.size() - from_end]) == 1;
}

Expr View::load(const Dims& indices, const Site& site) const {
  if (array_) return array_->at(indices, site);
  expect_indices(type_, indices, site);
  return cast(dtype(), load_(indices));
}

View View::reshape(const Dims& shape, const Site& site) const {
  if (ops::same(shape, type_.shape)) return *this;
  expect_same_size(type_, shape, site);
  if (reshape_) return reshape_(shape);
  if (array_ && is_dense()) return detail::viewed(*array_, dtype(), shape, {}, site);
  return {{dtype(), shape},
          [self = *this, shape](const Dims& at) { return self.load(translate(at, shape, self.shape())); }};
}

View View::retype(DType type, const Dims& shape, const Layout& layout, const Site& site) const {
  if (array_ && is_dense()) {
    const ir::Symbol& symbol = *detail::symbol_of(*array_);
    const bool is_at_start =
        !symbol.offset || (as_constant(symbol.offset) && as_constant(symbol.offset)->bits() == 0);
    if (type == dtype() || (symbol.access == BufferAccess::read && is_at_start))
      return detail::viewed(*array_, type, shape, layout, site);
  }
  if ((type == boolean) != (dtype() == boolean))
    detail::fail(detail::where_of(site), ErrorCode::type_mismatch,
                 "a bool has no bytes to see as another type", "use u8.");
  if (!layout.strides.empty() && layout.strides.size() != shape.size())
    detail::fail(detail::where_of(site), ErrorCode::shape_mismatch,
                 fmt::format("{} is given {} strides", ops::format(shape), layout.strides.size()),
                 "give one for each dimension, or none.");
  return {{type, shape}, [flat = reshape({type_.size()}, site), type, shape, layout](const Dims& at) {
            Expr index = cast(u32, layout.offset);
            for (std::size_t axis = 0; axis < at.size(); ++axis)
              index = index + at[axis] * (layout.strides.empty()
                                              ? ops::product(std::span(shape).subspan(axis + 1))
                                              : cast(u32, layout.strides[axis]));
            return load_as(flat, type, index);
          }};
}

void Sink::store(const Dims& indices, const Expr& value, const Site& site) const {
  if (array_) {
    array_->at(indices, site) = cast(dtype(), value);
    return;
  }
  expect_indices(type_, indices, site);
  store_(indices, cast(dtype(), value));
}

Sink Sink::reshape(const Dims& shape, const Site& site) const {
  if (ops::same(shape, type_.shape)) return *this;
  expect_same_size(type_, shape, site);
  if (reshape_) return reshape_(shape);
  if (array_ && is_dense()) return detail::viewed(*array_, dtype(), shape, {}, site);
  return {{dtype(), shape}, [self = *this, shape](const Dims& at, const Expr& value) {
            self.store(translate(at, shape, self.shape()), value);
          }};
}

}  // namespace kiln
