// The part of Machine that touches arrays. Every access is checked before any lane makes it, so threads never
// race on the elements themselves.

#include <algorithm>
#include <unordered_set>

#include "reference/machine.h"

namespace kiln::reference {

namespace {

using ir::SymbolKind;

/// Calls `visit` with a zero of a type that widens as an index of `type` does: a negative one becomes huge.
template <class Visit>
auto visit_index(DType type, const Visit& visit) {
  if (type == u32) return visit(std::uint32_t{});
  if (type == i32) return visit(std::int32_t{});
  return visit(std::uint64_t{});
}

template <class T>
std::uint64_t index_at(const std::byte* indices, std::size_t lane) {
  T index;
  std::memcpy(&index, indices + lane * sizeof index, sizeof index);
  return static_cast<std::uint64_t>(index);
}

template <class T>
std::byte* bytes_of(T& value) {
  return reinterpret_cast<std::byte*>(&value);
}

}  // namespace

void Machine::attach_arrays() {
  std::unordered_set<const ir::Symbol*> changed;
  for (const Instruction& instruction : code_.instructions) {
    if (instruction.opcode == Opcode::store || instruction.opcode == Opcode::atomic) {
      changed.insert(&code_.arrays[site_of(instruction).array].symbol->root());
    }
  }
  for (const Array& array : code_.arrays) {
    const ir::Symbol& root = array.symbol->root();
    if (root.kind == SymbolKind::private_array) {
      storage_.push_back(
          {private_.data() + array.private_offset * lanes_, nullptr, Tracking::none, true, root.kind});
    } else if (root.kind == SymbolKind::shared_array) {
      SharedArray& shared = shared_.emplace_back();
      shared.data.resize(array.geometry.elements * size_of(root.type));
      shared.shadow.resize(array.geometry.elements);
      storage_.push_back({shared.data.data(), shared.shadow.data(), Tracking::all, false, root.kind});
    } else {
      Buffer& buffer = launch_.buffers.at(&root);
      const Tracking if_only_read = buffer.starts_written ? Tracking::none : Tracking::written;
      storage_.push_back({buffer.tensor.bytes().data(), buffer.shadow.data(),
                          changed.contains(&root) ? Tracking::all : if_only_read, buffer.starts_written,
                          root.kind});
    }
  }
}

/// Finds each lane's element. False if an index is out of bounds, and that fault is to be passed over.
inline bool Machine::locate(const Site& site, Lanes lanes, Touch touch) {
  const ir::Geometry& geometry = code_.arrays[site.array].geometry;
  const auto dim = [&](std::size_t axis) { return static_cast<std::uint64_t>(geometry.dims[axis]); };
  const auto stride = [&](std::size_t axis) { return static_cast<std::uint64_t>(geometry.strides[axis]); };
  std::uint64_t* const elements = elements_.data();
  auto base = static_cast<std::uint64_t>(geometry.offset);
  bool inside = true;
  bool varies = false;
  for (std::size_t axis = 0; axis < site.operands.size(); ++axis) {
    const Operand operand = site.operands[axis];
    varies |= !operand.uniform();
    if (!operand.uniform()) continue;
    const std::uint64_t index =
        visit_index(operand.type, [&]<class T>(T) { return index_at<T>(address(operand), 0); });
    inside &= index < dim(axis);
    base += index * stride(axis);
  }
  if (storage_[site.array].kind == SymbolKind::private_array) {
    for (std::size_t i = 0; i < lanes.size(); ++i) elements[i] = base * lanes_ + lanes[i];
  } else {
    std::fill_n(elements, lanes.size(), base);
  }
  for (std::size_t axis = 0; varies && axis < site.operands.size(); ++axis) {
    const Operand operand = site.operands[axis];
    if (operand.uniform()) continue;
    const std::uint64_t step =
        stride(axis) * (storage_[site.array].kind == SymbolKind::private_array ? lanes_ : 1);
    const std::uint64_t highest = visit_index(operand.type, [=, indices = address(operand)]<class T>(T) {
      std::uint64_t most = 0;
      for (std::size_t i = 0; i < lanes.size(); ++i) {
        const std::uint64_t index = index_at<T>(indices, lanes[i]);
        most = std::max(most, index);
        elements[i] += index * step;
      }
      return most;
    });
    inside &= highest < dim(axis);
  }
  return inside || reject_indices(site, lanes, touch);
}

bool Machine::reject_indices(const Site& site, Lanes lanes, Touch touch) {
  if (launch_.watch != nullptr) return false;
  const Shape& dims = code_.arrays[site.array].geometry.dims;
  const auto fits = [](Scalar index, std::int64_t dim) {
    return index.cast(u64).bits() < Scalar(dim).bits();
  };
  const auto stray = std::ranges::find_if(
      lanes, [&](std::size_t lane) { return !std::ranges::equal(operands_of(site, lane), dims, fits); });
  throw Fault{out_of_bounds(describe(site, *stray, touch))};
}

inline void Machine::track(const Site& site, Lanes lanes, Touch touch) {
  const Storage& storage = storage_[site.array];
  if (storage.tracking == Tracking::none) return;
  if (launch_.watch != nullptr) {
    show_to_watch(site, lanes, touch);
  } else if (storage.tracking == Tracking::all) {
    record(site, lanes, touch);
  } else {
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      if (!Shadow(storage.shadow[elements_[i]]).is_written())
        reject_access(site, lanes[i], touch, elements_[i], false);
    }
  }
}

void Machine::record(const Site& site, Lanes lanes, Touch touch) {
  const Storage storage = storage_[site.array];
  const Clock clock = clock_;
  const bool is_shared = storage.kind == SymbolKind::shared_array;
  const bool contended = launch_.parallel && !is_shared;
  const bool overwrites = touch == Touch::write || (site.op == ir::Op::atomic_exchange && site.discarded);
  const bool needs_value = !overwrites && !storage.starts_written;
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    const std::atomic_ref cell(storage.shadow[elements_[i]]);
    std::uint64_t word = cell.load(std::memory_order_relaxed);
    while (true) {
      const Shadow before = is_shared ? Shadow(word).within_group(clock) : Shadow(word);
      const Shadow after = before.after(touch, lanes[i], clock);
      if (after.has_race() || (needs_value && !before.is_written())) {
        reject_access(site, lanes[i], touch, elements_[i], after.has_race());
      }
      if (!contended) cell.store(after.word(), std::memory_order_relaxed);
      if (!contended || after.word() == word || cell.compare_exchange_weak(word, after.word())) break;
    }
  }
}

void Machine::reject_access(const Site& site, std::uint32_t lane, Touch touch, std::uint64_t element,
                            bool race) {
  const Access access = describe(site, lane, touch);
  const Storage& storage = storage_[site.array];
  Fault fault{race ? data_race(access, nullptr) : uninitialized_read(access)};
  if (storage.tracking == Tracking::all) {
    fault.suspect = {&code_.arrays[site.array].symbol->root(), element,
                     storage.kind == SymbolKind::shared_array ? std::optional(group_) : std::nullopt};
  }
  throw std::move(fault);
}

void Machine::show_to_watch(const Site& site, Lanes lanes, Touch touch) {
  const Element& watched = launch_.watch->element();
  if (watched.root != &code_.arrays[site.array].symbol->root() || watched.group.value_or(group_) != group_)
    return;
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    if (elements_[i] == watched.index) launch_.watch->see(describe(site, lanes[i], touch));
  }
}

Access Machine::describe(const Site& site, std::uint32_t lane, Touch touch) {
  return {place(site, lane), touch, operands_of(site, lane), clock_.now};
}

void Machine::load(const Instruction& instruction) {
  const Site& site = site_of(instruction);
  Lanes lanes = mask_.active();
  // If all read one element, two of them are as good as all for finding a race.
  if (instruction.out.uniform() && lanes.size() > 2) lanes = lanes.first(2);
  if (!locate(site, lanes, Touch::read)) return;
  track(site, lanes, Touch::read);
  std::byte* const out = address(instruction.out);
  const std::size_t stride = instruction.out.stride;
  visit_width(instruction.out.type,
              [=, data = storage_[site.array].data, elements = elements_.data()]<class T>(T) {
                for (std::size_t i = 0; i < lanes.size(); ++i) {
                  std::memcpy(out + lanes[i] * stride, data + elements[i] * sizeof(T), sizeof(T));
                }
              });
  if (instruction.out.type != boolean) return;
  for (const std::size_t lane : lanes)
    set(instruction.out, lane, get<std::uint8_t>(instruction.out, lane) != 0);
}

void Machine::store(const Instruction& instruction) {
  const Site& site = site_of(instruction);
  const Lanes lanes = mask_.active();
  if (!locate(site, lanes, Touch::write)) return;
  track(site, lanes, Touch::write);
  const std::byte* const in = address(instruction.in[0]);
  const std::size_t stride = instruction.in[0].stride;
  visit_width(instruction.in[0].type,
              [=, data = storage_[site.array].data, elements = elements_.data()]<class T>(T) {
                for (std::size_t i = 0; i < lanes.size(); ++i) {
                  std::memcpy(data + elements[i] * sizeof(T), in + lanes[i] * stride, sizeof(T));
                }
              });
}

void Machine::atomic(const Instruction& instruction) {
  const Site& site = site_of(instruction);
  const Lanes lanes = mask_.active();
  if (!locate(site, lanes, Touch::atomic)) return;
  track(site, lanes, Touch::atomic);
  const bool traps = launch_.options.trap_nan && launch_.watch == nullptr && instruction.out.type == f32;
  auto* const words = reinterpret_cast<std::uint32_t*>(storage_[site.array].data);
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    const std::atomic_ref cell(words[elements_[i]]);
    auto operand = get<std::uint32_t>(instruction.in[0], lanes[i]);
    std::uint32_t old = cell.load(std::memory_order_relaxed);
    std::uint32_t updated = operand;
    do {
      if (site.op == ir::Op::atomic_compare_exchange) {
        updated = old == operand ? get<std::uint32_t>(instruction.in[1], lanes[i]) : old;
      } else if (site.op != ir::Op::atomic_exchange) {
        instruction.function(bytes_of(updated), bytes_of(old), bytes_of(operand), nullptr, 1);
      }
    } while (!cell.compare_exchange_weak(old, updated, std::memory_order_relaxed));
    set(instruction.out, lanes[i], old);
    if (!traps || is_finite(Scalar::from_bits(f32, updated))) continue;
    const std::array inputs = {Scalar::from_bits(f32, old), Scalar::from_bits(f32, operand)};
    if (std::ranges::all_of(inputs, is_finite)) {
      throw Fault{non_finite(place(site, lanes[i]), Scalar::from_bits(f32, updated), inputs)};
    }
  }
}

void Machine::fill(const Instruction& instruction) {
  const std::uint32_t array = site_of(instruction).array;
  visit_width(instruction.in[0].type, [&]<class T>(T) {
    std::byte* row = storage_[array].data;
    for (std::uint64_t i = 0; i < code_.arrays[array].geometry.elements; ++i, row += lanes_ * sizeof(T)) {
      for (const std::size_t lane : mask_.active()) {
        std::memcpy(row + lane * sizeof(T), address(instruction.in[0], lane), sizeof(T));
      }
    }
  });
}

}  // namespace kiln::reference
