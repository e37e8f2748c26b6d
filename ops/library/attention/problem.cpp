#include "ops/library/attention/problem.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/core.h>

#include "ops/core/broadcast.h"
#include "ops/core/shapes.h"
#include "ops/library/attention/serving.h"

namespace kiln::ops::attention {

namespace {

constexpr std::int64_t widest_head = 2048;

/// The axes ahead of the heads.
Dims batch_axes(const Dims& shape) {
  return shape.size() > 3 ? Dims(shape.begin(), shape.end() - 3) : Dims();
}

Expr heads_of(const Dims& shape) { return shape.size() > 2 ? shape[shape.size() - 3] : cast(u32, 1); }

Dims with_last(Dims shape, const Expr& last) {
  shape.back() = last;
  return shape;
}

std::int64_t head_width(const OpCall& call, const std::string& input) {
  const std::int64_t width = call.fixed_dim(input, -1);
  call.require(call.type(input).shape.back() <= widest_head,
               fmt::format("`{}` is {}, past the limit of {} on its last axis", input,
                           format(call.type(input).shape), widest_head),
               ErrorCode::limit_exceeded, "use more heads, each narrower.");
  return width;
}

void check_heads(const OpCall& call) {
  call.expect_float("q");
  const Dims& q = call.type("q").shape;
  if (q.size() < 2) {
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("`q` is {}, but needs the axes [..., heads, queries, d]", format(q)),
                "give `q` at least an axis of queries and one of features.");
  }
  for (const char* name : {"k", "v"}) {
    call.expect_same_dtype(name, "q");
    call.expect_rank(name, call.has("block_table") ? 4 : q.size());
  }
  const Dims& k = call.type("k").shape;
  Dims wanted = with_last(k, q.back());
  if (!call.has("block_table")) std::ranges::copy(batch_axes(q), wanted.begin());
  call.expect_shape("k", wanted,
                    call.has("block_table") ? "the last axis of `q`" : "the batch and the last axis of `q`");
  call.expect_shape("v", with_last(k, call.type("v").shape.back()), "all but the last axis of `k`");
  if (same(heads_of(q), heads_of(k))) return;
  call.require(heads_of(q) / heads_of(k) * heads_of(k) == heads_of(q),
               fmt::format("`q` is {} and `k` is {}, but the heads of `k` must divide those of `q`",
                           format(q), format(k)),
               ErrorCode::shape_mismatch, "give each head of `k` and `v` the same number of heads of `q`.");
}

View bias_of(const OpCall& call, const Problem& p, const Dims& scores) {
  const DType dtype = call.type("q").dtype;
  call.expect_dtype("mask", dtype == f32 ? std::vector{boolean, f32} : std::vector{boolean, dtype, f32});
  const View mask = broadcast_input(call, "mask", scores, "the heads and queries of `q`, then the keys")
                        .reshape({p.batch, p.heads, p.queries, p.keys});
  const auto load = [mask, type = p.type](const Dims& at) {
    if (mask.dtype() != boolean) return cast(type, mask.load(at));
    return select(mask.load(at), cast(type, 0), -std::numeric_limits<double>::infinity());
  };
  return {{p.type, mask.shape()}, load};
}

View lengths_of(const OpCall& call, const Problem& p, const std::string& input) {
  call.expect_dtype(input, {i32, u32, i64});
  const TensorType& type = call.type(input);
  if (fixed(type.size()) != 1) {
    call.expect_shape(input, batch_axes(call.type("q").shape), "the batch of `q`, or one number");
    return call.input(input).reshape({p.batch});
  }
  return {{type.dtype, {p.batch}}, [one = call.input(input)](const Dims&) {
            return one.load(Dims(one.shape().size(), cast(u32, 0)));
          }};
}

std::uint32_t window_of(const Attributes& attributes) {
  const std::int64_t window = attributes.integer("window");
  if (window < 1)
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the attribute `window` must be at least 1, but is {}", window),
                "count the query's own key, or leave `window` out to see every earlier key.");
  if (!attributes.flag("causal"))
    throw Error(ErrorCode::invalid_argument, "the attribute `window` needs `causal`",
                "set `causal`, or give a `mask` for a window on both sides.");
  return static_cast<std::uint32_t>(
      std::min<std::int64_t>(window, std::numeric_limits<std::uint32_t>::max()));
}

double softcap_of(const Attributes& attributes, const Problem& p) {
  const double cap = attributes.number("softcap");
  const auto fits = [&](double x) { return std::isfinite(Scalar(x).cast(p.type).to_double()); };
  if (cap > 0 && fits(cap) && fits(p.scale / cap)) return cap;
  throw Error(
      ErrorCode::invalid_argument,
      fmt::format(
          "the attribute `softcap` must be above 0, and it and `scale` over it finite in {}, but it is {}",
          name_of(p.type), cap),
      "give a number such as 50, or leave it out for no cap.");
}

}  // namespace

Problem checked_problem(const OpCall& call) {
  check_heads(call);
  const Dims& q = call.type("q").shape;
  const Dims& k = call.type("k").shape;
  const Expr batch = product(batch_axes(q));
  const Expr queries = q[q.size() - 2];
  std::optional<Pages> pages;
  if (call.has("block_table")) pages.emplace(call, batch_axes(q));
  const Expr keys = pages ? pages->keys() : k[k.size() - 2];
  const Expr group = same(heads_of(q), heads_of(k))
                         ? cast(u32, 1)
                         : settled(call.builder(), "group", heads_of(q) / max(heads_of(k), 1));
  const std::int64_t depth = head_width(call, "q");
  const auto at_rank_4 = [&](const char* name, const Dims& like) {
    return call.input(name).reshape(
        {batch, heads_of(like), like[like.size() - 2], call.type(name).shape.back()});
  };
  const Attributes& attributes = call.attributes();
  Problem p = {.type = compute_type(call.type("q").dtype),
               .batch = batch,
               .heads = heads_of(q),
               .key_heads = heads_of(k),
               .group = group,
               .queries = queries,
               .keys = keys,
               .rows = settled(call.builder(), "rows", product(Dims{queries, group})),
               .depth = depth,
               .value_depth = head_width(call, "v"),
               .q = at_rank_4("q", q),
               .k = pages ? pages->gathered(call.input("k")) : at_rank_4("k", k),
               .v = pages ? pages->gathered(call.input("v")) : at_rank_4("v", k),
               .bias = {},
               .bias_differs_by_query = false,
               .key_length = {},
               .causal = attributes.flag("causal"),
               .scale = attributes.contains("scale") ? attributes.number("scale")
                                                     : 1 / std::sqrt(std::max<std::int64_t>(depth, 1))};
  if (!std::isfinite(Scalar(p.scale).cast(p.type).to_double())) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("the attribute `scale` must be finite in {}, but is {}", name_of(p.type), p.scale),
        "give a smaller number, or leave it out for 1 / sqrt(d).");
  }
  if (attributes.contains("window")) p.window = window_of(attributes);
  if (attributes.contains("softcap")) p.softcap = softcap_of(attributes, p);
  if (call.has("mask")) {
    p.bias = bias_of(call, p, with_last(q, keys));
    const Dims& mask = call.type("mask").shape;
    p.bias_differs_by_query = (mask.size() > 1 && fixed(mask[mask.size() - 2]) != 1) ||
                              (fixed(heads_of(mask)) != 1 && fixed(p.group) != 1);
  }
  const bool is_added_to = call.has("mask") && call.type("mask").dtype != boolean;
  if (!is_added_to && !p.softcap && p.scale > 0x1p-20 && p.scale < 1) p.late_scale = p.scale;
  if (call.has("key_length")) p.key_length = lengths_of(call, p, "key_length");
  if (call.has("query_length")) p.query_length = lengths_of(call, p, "query_length");
  if (pages) pages->add_check(call, p);
  return p;
}

TensorType out_type(const OpCall& call) {
  return {call.type("q").dtype, with_last(call.type("q").shape, call.type("v").shape.back())};
}

TensorType logsumexp_type(const OpCall& call) {
  const TensorType& q = call.type("q");
  return {compute_type(q.dtype), {q.shape.begin(), q.shape.end() - 1}};
}

}  // namespace kiln::ops::attention
