#include "ops/library/movement/scatter.h"

#include <limits>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

constexpr std::uint32_t none = std::numeric_limits<std::uint32_t>::max();

/// For each index, a list of the positions that hold it, in rising order and ending in `none`.
struct Lists {
  Array heads;
  Array next;
};

/// Where many positions of one chunk hold one index, their terms are added up first, so that no list is long.
/// Only the first of them stays in its list.
struct Crowds {
  Array starts;  ///< By position: whether it is such a first.
  Array next;    ///< Within its crowd.
};
constexpr std::uint32_t longest_plain_scatter = 4096;

void link_serially(const OpCall& call, const Indices& index, const Lists& lists) {
  const Expr& count = lists.next.shape()[0];
  call.builder().kernel("link", {{1}, {1}}, [&](Kernel& k) {
    k.for_("done", 0, count, [&](const Expr& done) {
      const Expr position = k.let("position", count - (done + 1));
      const Expr key = index.load(k, {position}, lists.heads.shape()[0]);
      lists.next(position) = lists.heads(key);
      lists.heads(key) = position;
    });
  });
}

/// Each chunk of positions links its own, by comparing every pair. One workgroup then joins the chunks.
void link_in_chunks(const OpCall& call, const Indices& index, const Lists& lists,
                    const std::optional<Crowds>& crowds) {
  constexpr std::uint32_t chunk = 128;
  constexpr std::uint32_t few = 8;
  const Expr& count = lists.next.shape()[0];
  const Expr chunks = ceil_div(count, chunk);
  const Array keys = call.builder().scratch("keys", u32, {count});
  const Array leads = call.builder().scratch("leads", u32, {count});
  call.builder().kernel("link_chunks", {{chunk}, {chunks}}, [&](Kernel& k) {
    const Expr position = k.global_id.x;
    const Array near = k.shared("near", u32, {chunk});
    const Var key = k.var("key", u32, none);
    k.if_(position < count, [&] { key = index.load(k, {position}, lists.heads.shape()[0]); });
    near(k.local_index) = key;
    k.barrier();
    const Var next = k.var("next", u32, none);
    const Var lead = k.var("lead", u32, 1);
    const Var members = k.var("members", u32, 0);
    k.for_("other", 0, chunk, [&](const Expr& other) {
      const Expr is_same = k.let("is_same", near(other) == key);
      next = select(is_same && other > k.local_index, min(next, k.group_id.x * chunk + other), next);
      lead = select(is_same && other < k.local_index, 0, lead);
      members += cast(u32, is_same);
    });
    k.if_(position < count, [&] {
      keys(position) = key;
      leads(position) = lead;
      if (crowds) {
        const Expr is_crowd = k.let("is_crowd", members > few && count > longest_plain_scatter);
        crowds->starts(position) = select(is_crowd, lead, 0);
        crowds->next(position) = next;
        next = select(is_crowd, none, next);
      }
      lists.next(position) = next;
    });
  });
  call.builder().kernel("join_chunks", {{chunk}, {1}}, [&](Kernel& k) {
    k.for_("done", 0, chunks, [&](const Expr& done) {
      const Expr position = k.let("position", (chunks - (done + 1)) * chunk + k.local_index);
      k.if_(position < count && lists.next(position) == none,
            [&] { lists.next(position) = lists.heads(keys(position)); });
      k.barrier();
      k.if_(position < count && leads(position) != 0, [&] { lists.heads(keys(position)) = position; });
      k.barrier();
    });
  });
}

/// Adds `term` of each position of a list to `total`.
void add_list(Kernel& k, const Var& total, const Expr& head, const Array& next,
              const std::function<Expr(const Expr& position)>& term) {
  const Var position = k.var("position", head);
  k.while_([&] { return position < next.shape()[0]; },
           [&] {
             total += term(position);
             position = next(position);
           });
}

/// The terms, with each crowd's sum in the place of its first.
View with_crowds_added(const OpCall& call, const View& terms, const Crowds& crowds) {
  const Array sums = call.builder().scratch("crowd_sums", terms.dtype(), terms.shape());
  for_each(call, terms.shape(), [&](Kernel& k, const Dims& at) {
    k.if_(crowds.starts(at[1]) != 0, [&] {
      const Var total = k.var("total", terms.dtype(), 0);
      add_list(k, total, at[1], crowds.next,
               [&](const Expr& position) { return terms.load(replaced(at, 1, position)); });
      sums.at(at) = total;
    });
  });
  return {terms.type(),
          [=](const Dims& at) { return select(crowds.starts(at[1]) != 0, sums.at(at), terms.load(at)); }};
}

/// Each element of the result walks the list of its terms, and is stored once.
void add_by_lists(const OpCall& call, const Scatter& s) {
  Builder& b = call.builder();
  const Expr& count = s.terms.shape()[1];
  const Lists lists{b.scratch("heads", u32, {s.out.shape()[1]}, none), b.scratch("next", u32, {count})};
  const DType type = wide_type(s.out.dtype());
  View terms({type, s.terms.shape()}, [&](const Dims& at) { return cast(type, s.terms.load(at)); });
  if (!is_simt(call.target())) {
    link_serially(call, s.index, lists);
  } else if (is_invariant(call.target()) || fixed(count <= longest_plain_scatter) == 1) {
    link_in_chunks(call, s.index, lists, {});
  } else {
    const Crowds crowds{b.scratch("crowd_starts", u32, {count}), b.scratch("crowd_next", u32, {count})};
    link_in_chunks(call, s.index, lists, crowds);
    terms = with_crowds_added(call, terms, crowds);
  }
  for_each(call, s.out.shape(), [&](Kernel& k, const Dims& at) {
    const Var total = k.var("total", s.initial ? cast(type, s.initial->load(at)) : cast(type, 0));
    const Expr head = lists.heads(at[1]);
    add_list(k, total, s.skipped ? select(at[1] == *s.skipped, none, head) : head, lists.next,
             [&](const Expr& position) { return terms.load(replaced(at, 1, position)); });
    s.out.store(at, total);
  });
}

/// No two lines along the axis add to the same total, so each invocation takes one, in order.
void add_by_lines(const OpCall& call, const Scatter& s, std::size_t axis) {
  const DType type = wide_type(s.out.dtype());
  const Array totals =
      call.builder().scratch("totals", type, s.out.shape(), s.initial ? Operand() : Operand(0));
  if (s.initial) copy(call, *s.initial, totals);
  const Dims& shape = s.index.view.shape();
  const Expr& size = s.out.shape()[axis];
  const Indices index{corner(s.index.view, shape, axis), s.index.label};
  const View terms = corner(s.terms, shape, axis);
  const View before = corner(View(totals), replaced(shape, axis, size), axis);
  const Sink after = corner(Sink(totals), replaced(shape, axis, size), axis);
  for_each_line(call, terms.shape()[0], terms.shape()[2], [&](Kernel& k, const Dims& line) {
    k.for_("position", 0, shape[axis], [&](const Expr& position) {
      const Dims from = {line[0], position, line[1]};
      const Dims to = replaced(from, 1, index.load(k, from, size));
      const auto add = [&] { after.store(to, before.load(to) + cast(type, terms.load(from))); };
      s.skipped ? k.if_(to[1] != *s.skipped, add) : add();
    });
  });
  copy(call, totals, s.out);
}

/// A few long lines would leave a GPU idle. With each index made a position in the whole result, they are
/// one.
void add_as_one_line(const OpCall& call, const Scatter& s, std::size_t axis) {
  const Dims& shape = s.index.view.shape();
  const Array keys = call.builder().scratch("flat_index", u32, shape);
  for_each(call, shape, [&](Kernel& k, const Dims& at) {
    const Dims to = replaced(at, axis, s.index.load(k, at, s.out.shape()[axis]));
    Expr position = to[0];
    for (std::size_t i = 1; i < to.size(); ++i) position = position * s.out.shape()[i] + to[i];
    keys.at(at) = position;
  });
  const Expr one = cast(u32, 1);
  const Dims line = {one, product(s.out.shape()), one};
  add_by_lists(call, {s.initial ? std::optional(s.initial->reshape(line)) : std::nullopt,
                      {View(keys).reshape({product(shape)}), s.index.label},
                      corner(s.terms, shape, axis).reshape({one, product(shape), one}),
                      s.out.reshape(line)});
}

}  // namespace

Expr Indices::load(Kernel& k, const Dims& at, const Expr& size) const {
  const Expr index = k.let("index", view.load(at));
  const DType word = size_of(index.type()) == 8 ? u64 : u32;
  const Expr is_below = cast(word, index) < cast(word, size);
  k.assert_(
      index.type() == i32 ? (index >= 0) & is_below : is_below,
      fmt::format("{} is out of range: it must be at least 0 and less than {}", label, size.to_string()));
  // Even without checks, no index leads outside the tensor.
  return k.let("position", min(cast(u32, index), max(size, 1) - 1));
}

View corner(const View& view, const Dims& shape, std::size_t axis) {
  const View cut({view.dtype(), shape}, [view](const Dims& at) { return view.load(at); });
  return (same(shape, view.shape()) ? view : cut).reshape(around(shape, axis));
}

Sink corner(const Sink& sink, const Dims& shape, std::size_t axis) {
  const Sink cut({sink.dtype(), shape}, [sink](const Dims& at, const Expr& value) { sink.store(at, value); });
  return (same(shape, sink.shape()) ? sink : cut).reshape(around(shape, axis));
}

void scatter_slices(const OpCall& call, const Scatter& scatter) {
  constexpr std::int64_t shortest_slice = 8;
  if (is_simt(call.target()) || fixed(scatter.out.shape()[2]).value_or(shortest_slice) >= shortest_slice)
    return add_by_lists(call, scatter);
  Scatter spread = scatter;
  spread.index.view = {{scatter.index.view.dtype(), scatter.terms.shape()},
                       [&](const Dims& at) { return scatter.index.view.load({at[1]}); }};
  add_by_lines(call, spread, 1);
}

void scatter_elements(const OpCall& call, const Scatter& scatter, std::size_t axis) {
  const Dims& shape = scatter.index.view.shape();
  const Dims lines = around(scatter.out.shape(), axis);
  const auto is_one_line = [](const Dims& dims) { return fixed(dims[0]) == 1 && fixed(dims[2]) == 1; };
  if (!is_one_line(lines) || !is_one_line(around(shape, axis))) {
    constexpr std::int64_t few_lines = 64;
    const bool is_narrow =
        fixed(shape[axis]) > longest_plain_scatter &&
        fixed(product(replaced(shape, axis, cast(u32, 1)))).value_or(few_lines + 1) <= few_lines;
    return (is_narrow && is_simt(call.target()) && !scatter.skipped ? add_as_one_line : add_by_lines)(
        call, scatter, axis);
  }
  Scatter slices = scatter;
  if (scatter.initial) slices.initial = scatter.initial->reshape(lines);
  slices.index.view = scatter.index.view.reshape({shape[axis]});
  slices.terms = corner(scatter.terms, shape, axis);
  slices.out = scatter.out.reshape(lines);
  scatter_slices(call, slices);
}

}  // namespace kiln::ops
