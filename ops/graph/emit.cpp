// A schedule's steps as kernels: each op is emitted with Views and Sinks that hold what is fused into it.

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "ir/builder/reflection.h"
#include "ir/core/module.h"
#include "ops/core/broadcast.h"
#include "ops/core/derivative.h"
#include "ops/core/shapes.h"
#include "ops/core/view_access.h"
#include "ops/graph/fusion_plan.h"
#include "ops/graph/repeats.h"
#include "ops/tiling/elementwise.h"

namespace kiln::detail::graph {

namespace {

using detail::ViewAccess;
/// By the leaf's number.
using Elements = std::map<std::size_t, Expr>;
using Views = std::map<std::size_t, View>;

class Emitter {
 public:
  Emitter(Recording& recording, const FusionPlan& plan, const GraphOptions& options)
      : recording_(recording),
        pool_(recording.pool),
        plan_(plan),
        options_(options),
        builder_(recording.name),
        sizes_(pool_, builder_) {}

  Program run() {
    declare();
    std::vector<Repeat> repeats;
    std::vector<std::vector<ir::GraphCall>> calls_by_kernel;
    std::map<std::string, Original> originals;
    for (const Step& step : plan_.steps) {
      where_ = step.where;
      std::vector<ir::GraphCall> calls;
      calls.reserve(step.calls.size());
      for (const CallId id : step.calls)
        calls.push_back({recording_.calls[id].op->id, blame(builder_, recording_.calls[id].where)});
      const ir::Span place = blame(builder_, where_);
      std::vector<SlotId> slots;
      const auto [entry, is_new] =
          originals.try_emplace(description(step, slots), Original{count_kernels(builder_)});
      Original& original = entry->second;
      if (is_new) {
        blaming(where_, [&] { step.call ? call(recording_.calls[*step.call], step) : map(step); });
        original.end = count_kernels(builder_);
        for (const SlotId slot : slots) original.buffers.push_back(symbol_of(slot).get());
      }
      calls_by_kernel.insert(calls_by_kernel.end(), original.end - original.first, calls);
      if (is_new) continue;
      repeats.push_back({count_kernels(builder_), original.first, original.end, place});
      for (std::size_t i = 0; i < slots.size(); ++i)
        repeats.back().buffers.emplace(original.buffers[i], symbol_of(slots[i]));
    }
    ir::Module module = with_repeats(ir::module_of(builder_.finish()), repeats);
    for (std::size_t i = 0; i < module.kernels.size(); ++i)
      module.kernels[i].calls = std::move(calls_by_kernel[i]);
    std::map<const ir::Symbol*, SlotId> slots;
    for (const auto& [slot, array] : buffers_) slots.emplace(detail::symbol_of(array).get(), slot);
    for (ir::Decl& decl : module.decls) {
      const auto slot = slots.find(decl.symbol.get());
      if (slot != slots.end() && decl.symbol->access == BufferAccess::scratch)
        decl.text = plan_.slots[slot->second].reason;
    }
    return ir::to_program(std::move(module));
  }

 private:
  /// The first step with some description.
  struct Original {
    std::size_t first = 0, end = 0;  ///< Its kernels.
    std::vector<const ir::Symbol*> buffers = {};
  };

  ir::SymbolRef symbol_of(SlotId slot) { return detail::symbol_of(buffer(slot)); }

  /// All that a step's kernels depend on, but for which buffers it uses. Those are added to `slots`.
  std::string description(const Step& step, std::vector<SlotId>& slots) {
    std::string text = step.name;
    const auto write = [&](std::string_view label, std::span<const ExprId> pool) {
      text += fmt::format("\n{}", label);
      for (const ExprId term : pool) text += fmt::format(" {}", static_cast<std::uint32_t>(term));
    };
    const auto write_leaf = [&](const Leaf& leaf) {
      const Slot& slot = plan_.slots[leaf.slot];
      write(name_of(slot.type.dtype), leaf.walk.shape);
      write("strides", leaf.walk.strides);
      write("offset", {&leaf.walk.offset, 1});
      write("of", slot.type.shape);
      if (slot.is_arange) return;
      const SlotId home = slot.home.value_or(leaf.slot);
      const auto number = std::ranges::find(slots, home) - slots.begin();
      if (number == std::ssize(slots)) slots.push_back(home);
      const bool is_declared = buffers_.contains(home);
      write(fmt::format("buffer {} {}", number,
                        static_cast<int>(is_declared ? symbol_of(home)->access : BufferAccess::scratch)),
            is_declared ? pool_.sizes_of(buffer(home).shape()) : plan_.slots[home].type.shape);
    };
    const auto write_formula = [&](const std::string& label, ExprId formula,
                                   std::optional<std::size_t> given) {
      const std::vector<std::size_t> leaves = plan_.leaves(pool_, {&formula, 1});
      const ExprId numbered = pool_.filled(formula, [&](std::size_t leaf) {
        return pool_.hole(plan_.slots[plan_.leaf(leaf).slot].type.dtype,
                          static_cast<std::size_t>(std::ranges::find(leaves, leaf) - leaves.begin()));
      });
      write(label, {&numbered, 1});
      for (const std::size_t leaf : leaves) leaf == given ? write("given", {}) : write_leaf(plan_.leaf(leaf));
    };
    if (step.call) {
      const Call& call = recording_.calls[*step.call];
      std::map<std::string, Type> types;
      for (const auto& [input, id] : call.inputs) types.emplace(input, recording_.type(id));
      text += key_of(*call.op, types, call.attributes, options_.target);
    }
    for (const std::string& input : step.constant_operands) text += "\nconstant " + input;
    for (const auto& [input, formula] : step.operands) write_formula("input " + input, formula, {});
    for (const auto& [output, group] : step.groups) {
      for (const Store& store : group.stores) {
        write_formula("output " + output, store.value, group.given);
        write_leaf(store.to);
      }
    }
    return text;
  }

  void declare() {
    for (const SlotId input : plan_.inputs) {
      const Slot& slot = plan_.slots[input];
      const Dims shape = sizes_.dims(slot.type.shape, slot.where);
      buffers_.emplace(input, slot.is_constant
                                  ? builder_.read_constant(slot.name, slot.type.dtype, shape, slot.where)
                              : plan_.updates.contains(input)
                                  ? builder_.read_write(slot.name, slot.type.dtype, shape, slot.where)
                                  : builder_.read(slot.name, slot.type.dtype, shape, slot.where));
    }
    std::set<ExprId> required;
    for (const Node* node : plan_.used) {
      for (const auto& [condition, message] : node->requirements) {
        if (required.insert(condition).second)
          builder_.require({sizes_.size(condition, node->where), node->where}, message,
                           ErrorCode::shape_mismatch);
      }
    }
    require_countable();
    for (const auto& [result, slot] : plan_.outputs) {
      const TensorType type = sizes_.type(recording_.type(result->value), result->where);
      buffers_.emplace(slot, builder_.write(result->name, type.dtype, type.shape, {}, result->where));
    }
  }

  /// A buffer's size is refused if it wraps, but a broadcast or a constant may be in no buffer.
  void require_countable() {
    std::set<ExprId> checked;
    for (const Slot& slot : plan_.slots) checked.insert(pool_.product(slot.type.shape));
    for (const Node* node : plan_.used) {
      const ExprId size = pool_.product(node->type.shape);
      const bool may_grow = node->kind == Node::Kind::broadcast || node->operands.empty();
      if (!may_grow || pool_[size].op != ir::Op::mul || !checked.insert(size).second) continue;
      const Expr most = cast(u64, ir::limits::elements);
      Expr count = cast(u64, 1);
      for (const Expr& dim : sizes_.dims(node->type.shape, node->where))
        count = min(count, most + 1) * cast(u64, dim);
      builder_.require({count <= most, node->where},
                       recording_.format(node->type) + " is past the limit of 2^32 - 1 elements",
                       ErrorCode::limit_exceeded);
    }
  }

  const Array& buffer(SlotId id) {
    id = plan_.slots[id].home.value_or(id);
    if (!buffers_.contains(id)) {
      const Slot& slot = plan_.slots[id];
      buffers_.emplace(
          id, builder_.scratch(slot.name, slot.type.dtype, sizes_.dims(slot.type.shape, where_), {}, where_));
    }
    return buffers_.at(id);
  }

  /// The leaf's memory under a shape for which it has these strides.
  Array array(const Leaf& leaf, const Dims& shape, const ExprIds& strides) {
    const Array& whole = buffer(leaf.slot);
    const ExprIds sizes = pool_.sizes_of(shape), usual = dense_strides(pool_, sizes);
    bool is_dense = true;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis)
      is_dense = is_dense && (pool_.fixed(sizes[axis]) == 1 || strides[axis] == usual[axis]);
    if (is_dense && pool_.fixed(leaf.walk.offset) == 0 && ops::same(shape, whole.shape())) return whole;
    const Layout layout{is_dense ? Dims() : sizes_.dims(strides, where_),
                        sizes_.size(leaf.walk.offset, where_)};
    return builder_.view(detail::symbol_of(whole)->name + "_view", whole.type(), shape, whole, layout,
                         where_);
  }

  std::optional<ExprIds> strides(const Leaf& leaf, const Dims& shape) {
    return strides_over(pool_, leaf.walk, pool_.sizes_of(shape));
  }
  Dims own_shape(const Leaf& leaf) { return sizes_.dims(leaf.walk.shape, where_); }

  View counting(const Leaf& leaf, const Dims& shape, const ExprIds& strides) {
    const Expr first = sizes_.size(leaf.walk.offset, where_);
    const auto load = [first, steps = sizes_.dims(strides, where_)](const Dims& at) {
      Expr address = first;
      for (std::size_t axis = 0; axis < at.size(); ++axis) address = address + at[axis] * steps[axis];
      return address;
    };
    return {{plan_.slots[leaf.slot].type.dtype, shape}, load};
  }

  /// The leaf, as a view that broadcasts to `shape`.
  View source(const Leaf& leaf, Dims shape) {
    const std::optional<ExprIds> steps = strides(leaf, shape);
    if (!steps) return ops::broadcast_to(source(leaf, own_shape(leaf)), own_shape(leaf)).reshape(shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (pool_.fixed((*steps)[axis]) == 0 && ops::fixed(shape[axis]) != 0) shape[axis] = cast(u32, 1);
    }
    return plan_.slots[leaf.slot].is_arange ? counting(leaf, shape, *steps) : array(leaf, shape, *steps);
  }

  Sink destination(const Leaf& leaf, const Dims& shape) {
    const std::optional<ExprIds> steps = strides(leaf, shape);
    return steps ? Sink(array(leaf, shape, *steps)) : destination(leaf, own_shape(leaf)).reshape(shape);
  }

  Views sources(const std::vector<std::size_t>& leaves, const Dims& shape) {
    Views views;
    for (const std::size_t leaf : leaves) views.emplace(leaf, source(plan_.leaf(leaf), shape));
    return views;
  }

  std::vector<Sink> destinations(const Group& group, const Dims& shape) {
    std::vector<Sink> sinks;
    sinks.reserve(group.stores.size());
    for (const Store& store : group.stores) sinks.push_back(destination(store.to, shape));
    return sinks;
  }

  /// Whether the leaves have strides under every shape.
  bool are_flat(const std::vector<std::size_t>& leaves) const {
    return std::ranges::all_of(leaves,
                               [&](std::size_t leaf) { return plan_.leaf(leaf).walk.shape.size() <= 1; });
  }

  static Elements loaded(const Views& views, const Dims& at) {
    Elements elements;
    for (const auto& [leaf, view] : views)
      elements.emplace(leaf, view.load(ops::broadcast_indices(view.shape(), at)));
    return elements;
  }

  std::vector<Expr> computed(std::span<const ExprId> formulas, const Elements& elements) const {
    std::map<ExprId, Expr> built;
    return pool_.build(
        formulas, [&](const ExprPool::Entry& hole) { return elements.at(hole.bits); }, built, where_);
  }

  View operand(ExprId value, const Dims& shape) {
    const auto reshape = [this, value](const Dims& other) { return operand(value, other); };
    const std::vector<std::size_t> leaves = plan_.leaves(pool_, {&value, 1});
    if (pool_[value].is_hole() && !plan_.slots[plan_.leaf(leaves[0]).slot].is_arange) {
      const Leaf& leaf = plan_.leaf(leaves[0]);
      if (const std::optional<ExprIds> steps = strides(leaf, shape))
        return ViewAccess::reshaped_by(View(array(leaf, shape, *steps)), reshape, false);
    }
    const auto load = [this, value, views = sources(leaves, shape)](const Dims& at) {
      return computed({&value, 1}, loaded(views, at))[0];
    };
    const ExprPool::Entry* source = &pool_[value];
    while (source->op == ir::Op::cast && source->type == f32) source = &pool_[source->args[0]];
    const bool widens = source->is_hole() && (source->type == f16 || source->type == bf16);
    const View view({pool_[value].type, shape}, load);
    return ViewAccess::reshaped_by(widens ? ViewAccess::widened_from(view, source->type) : view, reshape,
                                   are_flat(leaves));
  }

  Sink result(const Group& group, const TensorType& type) {
    const std::vector<Sink> sinks = destinations(group, type.shape);
    const std::vector<ExprId> values = values_of(group);
    const std::vector<std::size_t> leaves = plan_.leaves(pool_, group);
    const auto reshape = [this, &group, dtype = type.dtype](const Dims& shape) {
      return result(group, {dtype, shape});
    };
    if (values.size() == 1 && leaves.empty() && pool_[values[0]].is_hole())
      return ViewAccess::reshaped_by(sinks[0], reshape, false);
    const auto store = [this, sinks, values, given = group.given.value_or(0),
                        views = sources(leaves, type.shape)](const Dims& at, const Expr& element) {
      Elements elements = loaded(views, at);
      elements.emplace(given, element);
      const std::vector<Expr> results = computed(values, elements);
      for (std::size_t i = 0; i < sinks.size(); ++i) sinks[i].store(at, results[i]);
    };
    const auto is_flat = [](const Store& each) { return each.to.walk.shape.size() <= 1; };
    return ViewAccess::reshaped_by(Sink(type, store), reshape,
                                   are_flat(leaves) && std::ranges::all_of(group.stores, is_flat));
  }

  void call(const Call& call, const Step& step) {
    OpOperands operands{.constant = step.constant_operands};
    for (const auto& [input, id] : call.inputs)
      operands.types.emplace(input, sizes_.type(recording_.type(id), where_));
    operands.view = [&](const std::string& input) {
      return operand(step.operands.at(input), operands.types.at(input).shape);
    };
    operands.sink = [&](const OutputRequest& output) {
      return result(step.groups.at(output.name), output.type);
    };
    kiln::emit(*call.op, builder_, operands, call.attributes, options_.target, options_.tuning);
  }

  void map(const Step& step) {
    const Group& group = step.groups.at("");
    const std::vector<std::size_t> leaves = plan_.leaves(pool_, group);
    const std::vector<ExprId> values = values_of(group);
    ops::ElementwiseLoop loop{sizes_.dims(
        plan_.frame(pool_, group).value_or(plan_.slots[group.stores[0].to.slot].type.shape), where_)};
    for (const std::size_t leaf : leaves) loop.inputs.push_back(source(plan_.leaf(leaf), loop.shape));
    loop.outputs = destinations(group, loop.shape);
    loop.formula = [&](const std::vector<Expr>& x) {
      Elements elements;
      for (std::size_t i = 0; i < leaves.size(); ++i) elements.emplace(leaves[i], x[i]);
      return computed(values, elements);
    };
    loop.widens = false;
    loop.is_long =
        std::ranges::any_of(pool_.under(values), [&](ExprId term) { return ops::is_long(pool_[term].op); });
    const OpDef op{.id = step.name, .emit = [&](const OpCall& call) { ops::map(call, loop); }};
    kiln::emit(op, builder_, {}, {}, options_.target, options_.tuning);
  }

  Recording& recording_;
  ExprPool& pool_;
  const FusionPlan& plan_;
  const GraphOptions& options_;
  Builder builder_;
  BuiltSizes sizes_;
  std::map<SlotId, Array> buffers_;
  Where where_;  ///< Of the step that is being emitted.
};

}  // namespace

Program emit(Recording& recording, const FusionPlan& plan, const GraphOptions& options) {
  return Emitter(recording, plan, options).run();
}

}  // namespace kiln::detail::graph
