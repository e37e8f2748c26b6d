#include "ops/library/attention/key_head.h"

#include <limits>
#include <string>
#include <utility>

#include "ops/core/shapes.h"

namespace kiln::ops::attention {

namespace {

Expr in_use(Kernel& k, const std::optional<View>& lengths, const Expr& batch, const Expr& all,
            const std::string& rule) {
  if (!lengths) return all;
  const DType bits = lengths->dtype() == i64 ? u64 : u32;
  const Expr length = k.let("length", cast(bits, lengths->load({batch})));
  k.assert_(length <= cast(bits, all), "attention: " + rule);
  return k.let("used", min(cast(u32, length), all));
}

}  // namespace

double lowest(DType type) {
  return type == f64 ? std::numeric_limits<double>::lowest() : std::numeric_limits<float>::lowest();
}

KeyHead::KeyHead(Kernel& kernel, const Problem& problem, const Expr& sequence, Expr head)
    : k(kernel),
      p(problem),
      batch(sequence),
      key_head(std::move(head)),
      used(in_use(k, p.key_length, sequence, p.keys,
                  "`key_length` must be from 0 to the number of keys in `k`")),
      asked(in_use(k, p.query_length, sequence, p.queries,
                   "`query_length` must be from 0 to the number of queries in `q`")) {}

Dims KeyHead::index(const Expr& row, const Dims& rest) const {
  Dims result = fixed(p.group) == 1 ? Dims{batch, key_head, row}
                                    : Dims{batch, key_head * p.group + row % p.group, row / p.group};
  result.insert(result.end(), rest.begin(), rest.end());
  return result;
}

Expr KeyHead::horizon(const Expr& row) const {
  if (!p.causal) return used;
  const Expr token = index(row)[2];
  if (!p.key_length) return min(token + 1, used);
  return used - min(p.query_length ? asked - min(token + 1, asked) : p.queries - 1 - token, used);
}

Expr KeyHead::end_of_keys(const Expr& first_row, const Expr& last_row) const {
  if (!p.query_length) return horizon(last_row);
  return select(index(first_row)[2] < asked, horizon(last_row), earliest(first_row));
}

Expr KeyHead::earliest(const Expr& row) const {
  if (!p.window) return cast(u32, 0);
  const Expr end = p.key_length ? horizon(row) : index(row)[2] + 1;
  return min(end - min(end, *p.window), used);
}

Expr KeyHead::first_seeing(const Expr& key) const {
  if (!p.causal) return cast(u32, 0);
  return p.key_length ? p.queries - min(used - key, p.queries) : key;
}

Expr KeyHead::past_seeing(const Expr& key) const {
  if (!p.window) return p.queries;
  if (!p.key_length) return min(key, p.queries) + min(p.queries - min(key, p.queries), *p.window);
  return p.queries - min(used - key - min(used - key, *p.window), p.queries);
}

}  // namespace kiln::ops::attention
