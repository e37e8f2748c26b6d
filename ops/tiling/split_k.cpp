#include "ops/tiling/split_k.h"

#include "ops/core/shapes.h"
#include "ops/tiling/gpu/elementwise.h"
#include "ops/tiling/product.h"

namespace kiln::ops {

namespace {

Dims after(const Expr& part, Dims dims) {
  dims.insert(dims.begin(), part);
  return dims;
}

}  // namespace

SplitK::SplitK(const OpCall& call, const std::string& name, const Expr& parts, const Sink& totals)
    : call_(call), name_(name), totals_(totals) {
  if (fixed(parts) == 1) return;
  Dims shape = totals.shape();
  if (!fixed(parts)) shape[0] = call.builder().let("split_size", select(parts == 1, 0, shape[0]));
  terms_ = call.builder().scratch(name + "_parts", compute_type(totals.dtype()), after(parts, shape));
}

void SplitK::store(Kernel& k, const Expr& part, const std::function<void(const Sink&)>& body) const {
  if (!terms_) return body(totals_);
  const Sink own({terms_->type(), totals_.shape()},
                 [&](const Dims& at, const Expr& term) { terms_->at(after(part, at)) = term; });
  const Expr& parts = terms_->shape()[0];
  fixed(parts) ? body(own) : k.if_(parts == 1, [&] { body(totals_); }, [&] { body(own); });
}

void SplitK::finish() const {
  if (!terms_) return;
  const Expr& parts = terms_->shape()[0];
  const Dims shape(terms_->shape().begin() + 1, terms_->shape().end());
  if (is_simt(call_.target())) {
    // There may be hundreds of parts, too many for one invocation.
    const Expr count = settled(call_.builder(), "split_count", product(shape));
    const Sink flat = totals_.reshape({totals_.type().size()});
    const Sink first({flat.dtype(), {count}},
                     [&](const Dims& at, const Expr& total) { flat.store(at, total); });
    return gpu::reduce(call_, {{parts, count}, {View(*terms_).reshape({parts, count})}, {}, unchanged},
                       {count}, first, Reducer::sum);
  }
  const Dims outer(shape.begin(), shape.end() - 1);
  const std::int64_t lanes = 2 * simd_lanes(call_.target());
  const Grid grid = {{lanes}, {ceil_div(shape.back(), lanes), product(outer)}};
  call_.builder().kernel(name_ + "_total", grid, [&](Kernel& k) {
    Dims indices(shape.size(), k.global_id.x);
    Expr rest = k.group_id.y;
    for (std::size_t axis = outer.size(); axis-- > 0; rest = rest / outer[axis]) {
      indices[axis] = k.let("index", rest % outer[axis]);
    }
    k.if_(indices.back() < shape.back(), [&] {
      const Var total = k.var("total", terms_->type(), 0);
      k.for_("part", 0, parts, [&](const Expr& part) { total += terms_->at(after(part, indices)); });
      totals_.store(indices, total);
    });
  });
}

}  // namespace kiln::ops
