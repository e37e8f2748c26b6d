#include "backends/spirv/resources.h"

#include <algorithm>
#include <cstddef>

#include "ir/core/syntax.h"
#include "ir/support/messages.h"
#include "ir/support/round_up.h"

namespace kiln::spirv {

using ir::Op;

namespace {

/// What a uniform's slot holds.
DType slot_type(DType type) { return size_of(type) < 4 ? u32 : type; }

/// A driver may lay the arrays out in any order, each aligned to its element.
std::uint64_t padded_shared_bytes(const ir::Kernel& kernel) {
  std::vector<std::uint64_t> sizes;
  std::uint64_t alignment = 1;
  ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
    if (stmt.kind != ir::StmtKind::shared) return;
    const std::uint64_t element = size_of(stmt.symbol->type);
    sizes.push_back(std::max<std::uint64_t>(stmt.symbol->constant_size().value_or(0), 1) * element);
    alignment = std::max(alignment, element);
  });
  std::uint64_t total = 0;
  for (const std::uint64_t size : sizes) total += ir::round_up(size, alignment);
  return total;
}

}  // namespace

Resources::Resources(Builder& builder, const ir::Plan& plan, std::size_t kernel)
    : b_(builder), plan_(plan), kernel_(plan.kernels[kernel]) {
  constexpr std::uint32_t header = sizeof(LaunchHeader);
  interface_.spills_uniforms = header + kernel_.uniform_bytes > b_.profile().push_bytes;
  interface_.push_bytes = header + (interface_.spills_uniforms ? 0 : kernel_.uniform_bytes);
  for (const ir::UniformSlot& slot : kernel_.uniforms) uniform_offsets_[slot.symbol.get()] = slot.offset;
  for (const char* field : {"first_group_", "num_groups_"}) {
    for (const char axis : ir::axis_names)
      members_.push_back({std::string(field) + axis, u32, 4 * static_cast<std::uint32_t>(members_.size())});
  }
  if (b_.profile().bugs.folds_zeros) members_.push_back({"zero", u32, offsetof(LaunchHeader, zero)});
  for (const auto& [symbol, offset] : kernel_.uniforms) {
    if (!interface_.spills_uniforms)
      members_.push_back({symbol->name, slot_type(symbol->type), header + offset});
  }
  find_writes(plan.module().kernels[kernel]);
  interface_.shared_bytes = padded_shared_bytes(plan.module().kernels[kernel]);
}

void Resources::find_writes(const ir::Kernel& kernel) {
  ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
    if (stmt.kind == ir::StmtKind::barrier) has_barrier_ = true;
    if (stmt.kind == ir::StmtKind::assign) written_.insert(&stmt.symbol->root());
    for (const ir::Expr& expr : stmt.exprs) {
      if (!ir::is_atomic(expr->op)) continue;
      const ir::Symbol& root = expr->symbol->root();
      written_.insert(&root);
      const bool shared = root.kind == ir::SymbolKind::shared_array;
      const bool native = shared ? b_.profile().shared_float_add : b_.profile().buffer_float_add;
      if (expr->type == f64 || (expr->type == f32 && !native)) held_as_bits_.insert(&root);
    }
  });
}

Value Resources::pushed(std::size_t offset) {
  if (!push_constants_) push_constants_ = b_.push_constants(members_);
  const auto member = std::ranges::lower_bound(members_, offset, {}, &Member::offset);
  return b_.load(member->type,
                 b_.member(push_constants_, static_cast<std::uint32_t>(member - members_.begin())));
}

Value Resources::spilled(DType type, std::uint32_t offset) {
  if (!spilled_uniforms_)
    spilled_uniforms_ = b_.buffer("uniforms", u32, uniforms_binding(plan_), BufferUse::read);
  const Value low = b_.load(u32, b_.element(spilled_uniforms_, b_.word(offset / 4)));
  if (size_of(type) == 8) return b_.join_words(type, low, spilled(u32, offset + 4));
  return type == f32 ? b_.op("Bitcast", f32, {low}) : low;
}

Value Resources::id(Op op, unsigned axis) {
  Value& known = ids_[{op, axis}];
  if (known) return known;
  known = b_.hoist([&] { return find_id(op, axis); });
  b_.name(known, op, axis);
  return known;
}

Value Resources::find_id(Op op, unsigned axis) {
  const std::size_t along = std::size_t{4} * axis;
  switch (op) {
    case Op::local_index: return b_.built_in(BuiltIn::local_index);
    case Op::local_id: return b_.built_in(BuiltIn::local_id, axis);
    case Op::num_groups: return pushed(offsetof(LaunchHeader, num_groups) + along);
    case Op::group_id: {
      const Value first = pushed(offsetof(LaunchHeader, first_group) + along);
      return b_.op("IAdd", u32, {first, b_.built_in(BuiltIn::group_id, axis)});
    }
    case Op::global_id: {
      const Value first = b_.op("IMul", u32, {id(Op::group_id, axis), b_.word(kernel_.workgroup[axis])});
      return b_.op("IAdd", u32, {first, id(Op::local_id, axis)});
    }
    default: ir::bug("`" + std::string(ir::info(op).name) + "` reached SPIR-V");
  }
}

Value Resources::uniform(const ir::Symbol& symbol) {
  Value& known = uniforms_[&symbol];
  if (known) return known;
  const std::uint32_t offset = uniform_offsets_.at(&symbol);
  known = b_.hoist([&] {
    const Value held =
        interface_.spills_uniforms ? spilled(symbol.type, offset) : pushed(sizeof(LaunchHeader) + offset);
    if (interface_.spills_uniforms) b_.name(held, symbol.name);
    return symbol.type == boolean ? b_.op("INotEqual", boolean, {held, b_.word(0)}) : held;
  });
  return known;
}

Value Resources::zero() {
  if (!b_.profile().bugs.folds_zeros) return b_.word(0);
  if (!zero_) zero_ = b_.hoist([&] { return pushed(offsetof(LaunchHeader, zero)); });
  return zero_;
}

Value Resources::status() {
  interface_.uses_status = true;
  if (!status_) status_ = b_.buffer("status", u32, status_binding(plan_), BufferUse::exchange);
  return b_.element(status_, b_.word(0));
}

DType Resources::held_type(const ir::Symbol& array) const {
  return held_as_bits_.contains(&array.root()) ? (array.type == f64 ? u64 : u32) : array.type;
}

Value Resources::array(const ir::Symbol& symbol) {
  // Only `read` buffers are seen as two types, so the variables that share a binding need no `Aliased`.
  Value& known = arrays_[{&symbol.root(), symbol.type}];
  if (!known) known = declare(symbol);
  return known;
}

Value Resources::declare(const ir::Symbol& array) {
  const ir::Symbol& root = array.root();
  if (root.kind == ir::SymbolKind::shared_array) {
    return b_.shared_array(root.name, held_type(array), static_cast<std::uint32_t>(*root.constant_size()));
  }
  const BufferUse use = !written_.contains(&root) ? BufferUse::read
                        : has_barrier_            ? BufferUse::exchange
                                                  : BufferUse::write;
  if (size_of(array.type) == 1) interface_.read_as_bytes.insert(plan_.binding_of(array));
  return b_.buffer(root.name, held_type(array), plan_.binding_of(array), use);
}

}  // namespace kiln::spirv
