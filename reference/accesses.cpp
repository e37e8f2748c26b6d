// The part of Machine that touches arrays. Every access is checked before any lane makes it, so threads never
// race on the elements themselves.

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "reference/machine.h"

namespace kiln::reference {

namespace {

using ir::SymbolKind;

/// Calls `visit` with each lane and its element. The cases are set apart so that each has a tight loop.
template <class Visit>
void each_element(Lanes lanes, Elements elements, const Visit& visit) {
  if (!is_dense(lanes)) {
    for (std::size_t i = 0; i < lanes.size(); ++i) visit(lanes[i], elements[i]);
    return;
  }
  const std::size_t first = lanes.front();
  if (elements.list != nullptr) {
    for (std::size_t i = 0; i < lanes.size(); ++i) visit(first + i, elements.first + elements.list[i]);
    return;
  }
  std::uint32_t element = elements.first;
  for (std::size_t i = 0; i < lanes.size(); ++i, element += elements.step) visit(first + i, element);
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
      storage_.push_back({.data = private_.data() + array.private_offset * lanes_, .kind = root.kind});
    } else if (root.kind == SymbolKind::tile) {
      std::vector<std::byte>& data = shared_.emplace_back().data;
      data.resize(array.geometry.elements * size_of(root.type));
      storage_.push_back({.data = data.data(), .kind = root.kind});
    } else if (root.kind == SymbolKind::shared_array) {
      SharedArray& shared = shared_.emplace_back();
      shared.data.resize(array.geometry.elements * size_of(root.type));
      shared.shadow.resize(array.geometry.elements);
      storage_.push_back({shared.data.data(), shared.shadow.data(), Tracking::all, false, 0, root.kind});
    } else {
      const Buffer& buffer = launch_.buffers.at(&root);
      const Tracking if_only_read = buffer.is_complete() ? Tracking::none : Tracking::written;
      storage_.push_back({buffer.tensor.bytes().data(),
                          buffer.shadow ? buffer.shadow->data<std::uint64_t>().data() : nullptr,
                          changed.contains(&root) ? Tracking::all : if_only_read, buffer.is_complete(),
                          static_cast<std::uint32_t>(array.geometry.offset), root.kind});
    }
    Storage& storage = storage_.back();
    if (storage.tracking == Tracking::none && array.geometry.elements != 0) {
      storage.untracked = storage.data + storage.offset * size_of(array.symbol->type);
    }
  }
}

/// Finds each lane's element. False if an index is out of bounds, and that fault is to be passed over.
[[gnu::always_inline]] inline bool Machine::locate(const Site& site, Lanes lanes, Touch touch,
                                                   Elements& elements) {
  const Storage& storage = storage_[site.array];
  elements = {storage.offset};
  if (storage.kind == SymbolKind::private_array) {
    if (is_dense(lanes)) {
      elements = {lanes.front(), 1};
    } else {
      std::ranges::copy(lanes, list_.begin());
      elements.list = list_.data();
    }
  }
  return add_axes(elements, site, registers_, lanes, list_.data()) || reject_indices(site, lanes, touch);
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

void Machine::track(const Site& site, Lanes lanes, Touch touch, const Elements& elements) {
  const Storage& storage = storage_[site.array];
  // If all touch one element, two of them are as good as all.
  if (elements.are_one() && lanes.size() > 2) lanes = lanes.first(2);
  if (launch_.watch != nullptr) return show_to_watch(site, lanes, touch, elements);
  if (storage.tracking == Tracking::written) {
    each_element(lanes, elements, [&, shadow = storage.shadow](std::size_t lane, std::uint32_t element) {
      if (Shadow(shadow[element]).is_written()) return;
      reject_access(site, static_cast<std::uint32_t>(lane), touch, element, false);
    });
    return;
  }
  const auto record_as = [&]<Touch kind>() {
    if (storage.kind == SymbolKind::shared_array)
      return record<kind, Sharing::this_group>(site, lanes, elements);
    if (launch_.parallel) return record<kind, Sharing::all_threads>(site, lanes, elements);
    record<kind, Sharing::this_thread>(site, lanes, elements);
  };
  switch (touch) {
    case Touch::read: return record_as.template operator()<Touch::read>();
    case Touch::atomic: return record_as.template operator()<Touch::atomic>();
    case Touch::write: return record_as.template operator()<Touch::write>();
  }
}

template <Touch touch, Machine::Sharing sharing>
[[gnu::flatten]] void Machine::record(const Site& site, Lanes lanes, Elements elements) {
  const Storage& storage = storage_[site.array];
  const bool overwrites = touch == Touch::write || (site.op == ir::Op::atomic_exchange && site.discarded);
  const bool needs_value = !overwrites && !storage.starts_written;
  const bool is_contiguous =
      touch != Touch::atomic && elements.are_consecutive() && lanes.size() >= block_lanes / 2;
  if (sharing != Sharing::all_threads && is_contiguous &&
      record_contiguous({storage.shadow + elements.first, lanes.size()},
                        {touch, lanes.front(), sharing == Sharing::this_group, needs_value}, clock_)) {
    return;
  }
  const auto visit = [&, shadow = storage.shadow, clock = clock_](std::size_t lane, std::uint32_t element) {
    const std::atomic_ref cell(shadow[element]);
    std::uint64_t word =
        sharing == Sharing::all_threads ? cell.load(std::memory_order_relaxed) : shadow[element];
    while (true) {
      Shadow before(word);
      if (touch != Touch::write && before.is_settled_in_group(touch, clock)) return;
      if (before.is_repeat(touch, lane, clock)) return;
      if constexpr (sharing == Sharing::this_group) {
        before = before.within_group(clock);
      } else if (touch != Touch::write && before.is_settled_in_kernel(touch, clock)) {
        return;
      }
      const Shadow after = before.after(touch, lane, clock);
      if (after.has_race() || (needs_value && !before.is_written())) {
        reject_access(site, static_cast<std::uint32_t>(lane), touch, element, after.has_race());
      }
      if constexpr (sharing != Sharing::all_threads) shadow[element] = after.word();
      if (sharing != Sharing::all_threads || after.word() == word) return;
      if (cell.compare_exchange_weak(word, after.word())) return;
    }
  };
  each_element(lanes, elements, visit);
}

[[gnu::noinline]] void Machine::reject_access(const Site& site, std::uint32_t lane, Touch touch,
                                              std::uint64_t element, bool race) {
  const Access access = describe(site, lane, touch);
  const Storage& storage = storage_[site.array];
  Fault fault{race ? data_race(access, nullptr) : uninitialized_read(access)};
  if (storage.tracking == Tracking::all) {
    fault.suspect = {&code_.arrays[site.array].symbol->root(), element,
                     storage.kind == SymbolKind::shared_array ? std::optional(group_) : std::nullopt};
  }
  throw std::move(fault);
}

void Machine::show_to_watch(const Site& site, Lanes lanes, Touch touch, const Elements& elements) {
  const Element& watched = launch_.watch->element();
  if (watched.root != &code_.arrays[site.array].symbol->root() || watched.group.value_or(group_) != group_)
    return;
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    if (elements[i] == watched.index) launch_.watch->see(describe(site, lanes[i], touch));
  }
}

Access Machine::describe(const Site& site, std::uint32_t lane, Touch touch) {
  return {place(site, lane), touch, operands_of(site, lane), clock_.last_barrier,
          (clock_.now & Clock::strangers) != 0 ? clock_.now : 0};
}

void Machine::load(const Instruction& instruction) {
  const Site& site = site_of(instruction);
  const Storage& storage = storage_[site.array];
  const Lanes lanes = mask_.active();
  const Operand result = instruction.out;
  Elements elements;
  if (!locate(site, lanes, Touch::read, elements)) return;
  if (storage.tracking != Tracking::none) track(site, lanes, Touch::read, elements);
  visit_width(result.type, [&, out = address(result), data = storage.data]<class T>(T) {
    const auto read = [data, is_bool = sizeof(T) == 1 && result.type == boolean](std::size_t element) {
      T value;
      std::memcpy(&value, data + element * sizeof(T), sizeof(T));
      return is_bool ? static_cast<T>(value != 0) : value;
    };
    if (result.uniform()) return reference::set_uniform(out, read(elements.first));
    if (elements.are_one() && is_dense(lanes)) {
      std::fill_n(reinterpret_cast<T*>(out) + lanes.front(), lanes.size(), read(elements.first));
      return;
    }
    if (elements.are_consecutive() && result.type != boolean) {
      std::memcpy(out + lanes.front() * sizeof(T), data + elements.first * sizeof(T),
                  lanes.size() * sizeof(T));
      return;
    }
    each_element(lanes, elements, [=](std::size_t lane, std::uint32_t element) {
      const T value = read(element);
      std::memcpy(out + lane * sizeof(T), &value, sizeof(T));
    });
  });
}

void Machine::store(const Instruction& instruction) {
  const Site& site = site_of(instruction);
  const Storage& storage = storage_[site.array];
  const Lanes lanes = mask_.active();
  const Operand value = instruction.in[0];
  Elements elements;
  if (!locate(site, lanes, Touch::write, elements)) return;
  if (storage.tracking != Tracking::none) track(site, lanes, Touch::write, elements);
  visit_width(value.type, [&, in = address(value), data = storage.data]<class T>(T) {
    if (elements.are_consecutive() && !value.uniform()) {
      std::memcpy(data + elements.first * sizeof(T), in + lanes.front() * sizeof(T),
                  lanes.size() * sizeof(T));
      return;
    }
    each_element(lanes, elements, [=](std::size_t lane, std::uint32_t element) {
      std::memcpy(data + element * sizeof(T), in + lane * value.stride, sizeof(T));
    });
  });
}

void Machine::atomic(const Instruction& instruction) {
  const Site& site = site_of(instruction);
  const Lanes lanes = mask_.active();
  Elements elements;
  if (!locate(site, lanes, Touch::atomic, elements)) return;
  track(site, lanes, Touch::atomic, elements);
  const bool contended = launch_.parallel && storage_[site.array].kind == SymbolKind::buffer;
  const DType type = instruction.out.type;
  const bool traps = launch_.options.trap_nan && launch_.watch == nullptr && is_float(type);
  const auto update = [&]<class Word>(Word* words) {
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      const std::atomic_ref cell(words[elements[i]]);
      auto operand = get<Word>(instruction.in[0], lanes[i]);
      Word old = cell.load(std::memory_order_relaxed);
      Word updated = operand;
      do {
        if (site.op == ir::Op::atomic_compare_exchange) {
          updated = old == operand ? get<Word>(instruction.in[1], lanes[i]) : old;
        } else if (site.op != ir::Op::atomic_exchange) {
          instruction.function(bytes_of(updated), bytes_of(old), bytes_of(operand), nullptr, 1);
        }
      } while (contended && !cell.compare_exchange_weak(old, updated, std::memory_order_relaxed));
      if (!contended) cell.store(updated, std::memory_order_relaxed);
      set(instruction.out, lanes[i], old);
      if (!traps || is_finite(Scalar::from_bits(type, updated))) continue;
      const std::array inputs = {Scalar::from_bits(type, old), Scalar::from_bits(type, operand)};
      if (std::ranges::all_of(inputs, is_finite))
        throw Fault{non_finite(place(site, lanes[i]), Scalar::from_bits(type, updated), inputs)};
    }
  };
  std::byte* const data = storage_[site.array].data;
  type == f64 ? update(reinterpret_cast<std::uint64_t*>(data))
              : update(reinterpret_cast<std::uint32_t*>(data));
}

void Machine::count(const Instruction& instruction) {
  const Site& site = site_of(instruction);
  const Lanes lanes = mask_.active();
  Count& count = counts_[instruction.site];
  count.lanes += lanes.size();
  if (!site.access) return;
  const Touch touch = site.access == ir::AccessKind::load    ? Touch::read
                      : site.access == ir::AccessKind::store ? Touch::write
                                                             : Touch::atomic;
  Elements elements;
  if (locate(site, lanes, touch, elements))
    count_warps(count, site, *code_.arrays[site.array].symbol, lanes, elements);
}

void Machine::fill(const Instruction& instruction) {
  const std::uint32_t array = site_of(instruction).array;
  const Lanes lanes = mask_.active();
  const Operand value = instruction.in[0];
  const std::uint64_t rows = code_.arrays[array].geometry.elements;
  visit_width(value.type, [&, in = address(value), first = storage_[array].data]<class T>(T) {
    const std::size_t row_bytes = lanes_ * sizeof(T);
    const std::size_t start = lanes.front() * sizeof(T);
    for (std::byte* row = first; row != first + rows * row_bytes; row += row_bytes) {
      if (row != first && is_dense(lanes)) {
        std::memcpy(row + start, first + start, lanes.size() * sizeof(T));
        continue;
      }
      for (const std::size_t lane : lanes)
        std::memcpy(row + lane * sizeof(T), in + lane * value.stride, sizeof(T));
    }
  });
  spend(static_cast<std::ptrdiff_t>(rows));
}

}  // namespace kiln::reference
