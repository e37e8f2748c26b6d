#include "backends/spirv/resources.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

#include "ir/core/syntax.h"
#include "ir/support/messages.h"
#include "ir/support/round_up.h"

namespace kiln::spirv {

using ir::Op;

namespace {

/// What a uniform's slot holds.
DType slot_type(DType type) { return size_of(type) < 4 ? u32 : type; }

constexpr unsigned max_width = 4;  // Of a vector.

}  // namespace

bool uses_subgroups(const ir::Kernel& kernel) {
  bool found = false;
  ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
    found |= !stmt.exprs.empty() && ir::is_collective(stmt.value()->op);
  });
  return found;
}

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
  const ir::Kernel& code = plan.module().kernels[kernel];
  interface_.needs_full_subgroups = uses_subgroups(code);
  find_accesses(code);
  lay_out_shared_memory(code);
}

void Resources::find_accesses(const ir::Kernel& kernel) {
  ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
    if (stmt.kind == ir::StmtKind::barrier) has_barrier_ = true;
    if (stmt.kind == ir::StmtKind::assign) written_.insert(&stmt.symbol->root());
    if (stmt.lanes > 1) {
      const ir::Symbol& array = stmt.kind == ir::StmtKind::assign ? *stmt.symbol : *stmt.value()->symbol;
      unsigned& widest = lanes_[&array.root()];
      widest = std::max<unsigned>(widest, stmt.lanes);
    }
    for (const ir::Expr& expr : stmt.exprs) {
      if (!ir::is_atomic(expr->op)) continue;
      const ir::Symbol& root = expr->symbol->root();
      written_.insert(&root);
      has_atomics_.insert(&root);
      const bool shared = root.kind == ir::SymbolKind::shared_array;
      const bool native = shared ? b_.profile().shared_float_add : b_.profile().buffer_float_add;
      if (expr->type == f64 || (expr->type == f32 && !native)) held_as_bits_.insert(&root);
    }
  });
}

unsigned Resources::width_of(const ir::Symbol& shared) const {
  const auto widest = lanes_.find(&shared);
  if (widest == lanes_.end() || has_atomics_.contains(&shared)) return 1;
  const std::uint64_t size = shared.constant_size().value_or(0);
  return size == 0 ? 1 : static_cast<unsigned>(std::gcd(size, std::min(widest->second, max_width)));
}

/// A driver may lay the arrays out in any order, each aligned to its element.
std::uint64_t Resources::padded_shared_bytes(const ir::Kernel& kernel) const {
  std::vector<std::uint64_t> sizes;
  std::uint64_t alignment = 1;
  ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
    if (stmt.kind != ir::StmtKind::shared) return;
    const std::uint64_t scalar = size_of(stmt.symbol->type);
    sizes.push_back(std::max<std::uint64_t>(stmt.symbol->constant_size().value_or(0), 1) * scalar);
    alignment = std::max(alignment, scalar * width_of(*stmt.symbol));
  });
  std::uint64_t total = 0;
  for (const std::uint64_t size : sizes) total += ir::round_up(size, alignment);
  return total;
}

/// The padding that vectors bring must not take a kernel past a limit that it would otherwise meet.
void Resources::lay_out_shared_memory(const ir::Kernel& kernel) {
  constexpr std::uint64_t min_limit = 16 << 10;
  constexpr std::uint64_t unit = 1 << 10;  // Every limit is a multiple of it.
  const std::uint64_t with_vectors = padded_shared_bytes(kernel);
  auto all = lanes_;
  std::erase_if(lanes_, [](const auto& each) { return each.first->kind == ir::SymbolKind::shared_array; });
  if (with_vectors <= std::max(min_limit, ir::round_up(padded_shared_bytes(kernel), unit)))
    lanes_ = std::move(all);
  interface_.shared_bytes = padded_shared_bytes(kernel);
}

Value Resources::pushed(std::size_t offset) {
  if (!push_constants_) push_constants_ = b_.push_constants(members_);
  const auto member = std::ranges::lower_bound(members_, offset, {}, &Member::offset);
  return b_.load(member->type,
                 b_.member(push_constants_, static_cast<std::uint32_t>(member - members_.begin())));
}

Value Resources::spilled(DType type, std::uint32_t offset) {
  if (!spilled_uniforms_)
    spilled_uniforms_ = b_.buffer("uniforms", {u32}, uniforms_binding(plan_), BufferUse::read);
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
    case Op::local_index: {
      if (!interface_.needs_full_subgroups) return b_.built_in(BuiltIn::local_index);
      // Vulkan does not say which of its own indices share a subgroup, so invocations are numbered by lane.
      const Value first =
          b_.op("IMul", u32, {b_.built_in(BuiltIn::subgroup_id), b_.built_in(BuiltIn::subgroup_size)});
      return b_.op("IAdd", u32, {first, b_.built_in(BuiltIn::lane)});
    }
    case Op::local_id: return find_local_id(axis);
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

Value Resources::find_local_id(unsigned axis) {
  if (!interface_.needs_full_subgroups) return b_.built_in(BuiltIn::local_id, axis);
  const std::array<std::uint32_t, 3>& size = kernel_.workgroup;
  if (size[axis] == 1) return b_.word(0);
  const std::uint32_t stride = (axis > 0 ? size[0] : 1) * (axis > 1 ? size[1] : 1);
  Value place = id(Op::local_index, 0);
  if (stride > 1) place = b_.op("UDiv", u32, {place, b_.word(stride)});
  const bool is_outermost = stride * size[axis] == size[0] * size[1] * size[2];
  return is_outermost ? place : b_.op("UMod", u32, {place, b_.word(size[axis])});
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
  if (!status_) status_ = b_.buffer("status", {u32}, status_binding(plan_), BufferUse::exchange);
  return b_.element(status_, b_.word(0));
}

DType Resources::held_type(const ir::Symbol& array) const {
  return held_as_bits_.contains(&array.root()) ? (array.type == f64 ? u64 : u32) : array.type;
}

Value Resources::element(const ir::Symbol& array, Value index) {
  const unsigned width = array.root().kind == ir::SymbolKind::shared_array ? width_of(array.root()) : 1;
  const Value base = array_of(array, {held_type(array), width});
  if (width == 1) return b_.element(base, index);
  const Value vector = b_.element(base, b_.op("UDiv", u32, {index, b_.word(width)}));
  return b_.element(vector, b_.op("BitwiseAnd", u32, {index, b_.word(width - 1)}));
}

Resources::Corner Resources::corner(const ir::Symbol& shared, Value index, std::uint32_t stride) {
  const unsigned width = width_of(shared);
  const Value base = array_of(shared, {held_type(shared), width});
  return {b_.element(base, b_.op("UDiv", u32, {index, b_.word(width)})), stride / width};
}

// A buffer can be declared once for each shape of access, but a shared array only once.
std::optional<Resources::Vectors> Resources::vectors(const ir::Symbol& array, unsigned lanes) {
  const auto bytes = static_cast<unsigned>(size_of(array.type));
  Element element = {held_type(array), lanes};
  unsigned packed = 1;
  if (array.root().kind == ir::SymbolKind::shared_array) {
    element.width = width_of(array.root());
    if (element.width == 1 || lanes < element.width) return {};
  } else if (bytes < 4) {
    packed = 4 / bytes;
    if (lanes < packed) return {};
    element = {u32, lanes / packed};
  }
  return Vectors{array_of(array, element), element, packed};
}

Value Resources::array_of(const ir::Symbol& symbol, Element element) {
  Value& known = arrays_[{&symbol.root(), element.type, element.width}];
  if (!known) known = declare(symbol.root(), element);
  return known;
}

Value Resources::declare(const ir::Symbol& root, Element element) {
  if (root.kind == ir::SymbolKind::shared_array)
    return b_.shared_array(root.name, element,
                           static_cast<std::uint32_t>(*root.constant_size()) / element.width);
  const bool is_written = written_.contains(&root);
  const BufferUse use = !is_written ? BufferUse::read : has_barrier_ ? BufferUse::exchange : BufferUse::write;
  if (size_of(element.type) == 1) interface_.read_as_bytes.insert(plan_.binding_of(root));
  // Only `read` buffers are seen as two types.
  return b_.buffer(root.name, element, plan_.binding_of(root), use, is_written && lanes_.contains(&root));
}

}  // namespace kiln::spirv
