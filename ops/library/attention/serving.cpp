#include "ops/library/attention/serving.h"

#include <cstdint>
#include <limits>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops::attention {

namespace {

View checked_table(const OpCall& call, const Dims& batch) {
  call.expect_dtype("block_table", {i32, u32, i64});
  call.expect_rank("block_table", batch.size() + 1);
  Dims shape = batch;
  shape.push_back(call.type("block_table").shape.back());
  call.expect_shape("block_table", shape, "the batch of `q`, then the blocks of a sequence");
  return call.input("block_table").reshape({product(batch), shape.back()});
}

Sink padded_with(double value, const View& lengths, const Sink& sink) {
  return {sink.type(), [=](const Dims& at, const Expr& result) {
            sink.store(at, select(at[2] < cast(u32, lengths.load({at[0]})), result, value));
          }};
}

}  // namespace

Pages::Pages(const OpCall& call, const Dims& batch)
    : table_(checked_table(call, batch)),
      blocks_(call.type("k").shape[0]),
      block_size_(call.type("k").shape[2]) {
  const std::string sides = fmt::format("`k` is {} and `block_table` is {}", format(call.type("k").shape),
                                        format(call.type("block_table").shape));
  const Expr& width = table_.shape()[1];
  for (const Expr& size : {blocks_, block_size_, width})
    call.require(size > 0, sides + ", but neither may be empty", ErrorCode::shape_mismatch,
                 "give the cache and each sequence at least one block, of at least one key.");
  call.require(cast(u64, width) * cast(u64, block_size_) <= std::numeric_limits<std::int32_t>::max(),
               sides + ", so a sequence has room for more than the limit of 2^31 - 1 keys",
               ErrorCode::limit_exceeded, "give a narrower `block_table`.");
  keys_ = settled(call.builder(), "keys", width * block_size_);
}

View Pages::gathered(const View& cache) const {
  const TensorType type = {cache.dtype(), {table_.shape()[0], cache.shape()[1], keys_, cache.shape()[3]}};
  return {type, [pages = *this, cache](const Dims& at) {
            // The first `min` changes nothing, but proves the entry to be in bounds.
            const Expr entry = min(at[2] / pages.block_size_, pages.table_.shape()[1] - 1);
            const Expr block = cast(u32, pages.table_.load({at[0], entry}));
            return cache.load({min(block, pages.blocks_ - 1), at[1], at[2] % pages.block_size_, at[3]});
          }};
}

void Pages::add_check(const OpCall& call, const Problem& p) const {
  const DType bits = table_.dtype() == i64 ? u64 : u32;
  for_each(call, table_.shape(), [&](Kernel& k, const Dims& at) {
    const Expr zero = cast(u32, 0);
    const KeyHead head(k, p, at[0], zero);
    const Expr first = k.let("first", at[1] * block_size_);
    const Expr is_seen =
        head.asked > 0 && first < head.horizon(p.rows - 1) && first + block_size_ > head.earliest(zero);
    k.if_(is_seen, [&] {
      k.assert_(cast(bits, table_.load(at)) < cast(bits, blocks_),
                "attention: an entry of `block_table` that is in use is not the number of a block of `k`");
    });
  });
}

Results with_padding(const Problem& p, Results results) {
  if (!p.query_length) return results;
  results.out = padded_with(0, *p.query_length, results.out);
  if (results.unrounded_out) results.unrounded_out = padded_with(0, *p.query_length, *results.unrounded_out);
  if (results.logsumexp)
    results.logsumexp =
        padded_with(-std::numeric_limits<double>::infinity(), *p.query_length, *results.logsumexp);
  return results;
}

}  // namespace kiln::ops::attention
