#include "tests/simulator/decoder.h"

#include <algorithm>
#include <charconv>

namespace simulator {

namespace {

std::string quoted(std::string_view text) { return "`" + std::string(text) + "`"; }

std::uint64_t digits(std::string_view text, int base) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || end != text.data() + text.size()) refuse(quoted(text) + " is not a number");
  return value;
}

std::uint64_t literal(std::string_view text, Type type) {
  const unsigned float_bits = text.starts_with("0f") ? 32 : text.starts_with("0d") ? 64 : 0;
  if (float_bits == 0 ? type.kind == 'f' : float_bits != type.bits || type.kind == 's' || type.kind == 'u')
    refuse("the literal " + quoted(text) + " is not of the instruction's type");
  return float_bits == 0 ? integer_literal(text) : digits(text.substr(2), 16);
}

}  // namespace

std::optional<Type> type_named(std::string_view name) {
  if (name == "pred") return pred;
  if (name.empty() || std::string_view("busf").find(name[0]) == std::string_view::npos || name == "f8")
    return {};
  for (const unsigned bits : {8U, 16U, 32U, 64U}) {
    if (name.substr(1) == std::to_string(bits)) return Type{name[0], bits};
  }
  return {};
}

std::uint64_t integer_literal(std::string_view text) {
  if (text.starts_with('-')) return 0 - integer_literal(text.substr(1));
  if (text.ends_with('U')) text.remove_suffix(1);
  if (text.starts_with("0x")) return digits(text.substr(2), 16);
  return digits(text, text.starts_with('0') ? 8 : 10);
}

void Decoder::declare_register(std::string_view name, Type type, std::optional<std::uint64_t> count) {
  if (count) {
    families_.insert_or_assign(name, std::pair(type, *count));
  } else {
    registers_.insert_or_assign(name, Register{type, kernel_.slots++});
  }
}

void Decoder::declare_param(std::string_view name, Type type) {
  kernel_.params.push_back({type.bits / 8});
  variables_.insert_or_assign(name, Named{Space::param, {}, kernel_.params.size() << variable_shift});
}

void Decoder::declare_variable(std::string_view name, Space space, Variable variable) {
  if (variable.bytes > (1U << variable_shift) / 2) refuse(quoted(name) + " is too large");
  variables_.insert_or_assign(name, Named{space, variable});
}

void Decoder::declare_label(std::string_view name) {
  if (!labels_.emplace(name, kernel_.code.size()).second) refuse(quoted(name) + " is declared twice");
}

void Decoder::declare_table(std::string_view name, std::vector<std::string_view> labels) {
  tables_.emplace(name, std::move(labels));
}

void Decoder::decode(Statement statement) {
  statement_ = std::move(statement);
  temporaries_in_use_ = 0;
  guard_ = statement_.guard ? checked_register(statement_.guard->words.at(0), pred, false) : 0;
  if (!statement_.modifiers.empty() && statement_.modifiers.back().ends_with("x2")) {
    decode_packed();
  } else {
    decode_scalar();
  }
}

void Decoder::decode_scalar() {
  if (!decode_access(*this) && !decode_async_copy(*this) && !decode_matrix(*this) &&
      !decode_warpgroup(*this) && !decode_control(*this) && !decode_move(*this) && !decode_float(*this) &&
      !decode_integer(*this)) {
    refuse("the instruction is not known");
  }
  if (!statement_.modifiers.empty())
    refuse("the modifier " + quoted(statement_.modifiers[0]) + " is not known");
}

/// A type such as `s16x2` does the same to each half of its registers.
void Decoder::decode_packed() {
  Statement half = statement_;
  half.modifiers.back().remove_suffix(2);
  const std::optional<Type> type = type_named(half.modifiers.back());
  if (!type || type->bits > 32 || half.operands.empty()) refuse("the packed type is not known");
  const Type whole = {'b', 2 * type->bits};
  const std::vector<Operand> given = half.operands;
  const std::array<Slot, 2> halves = {temporary(), temporary()};
  for (std::size_t which = 0; which < 2; ++which) {
    half.operands = {{.kind = Operand::Kind::slot, .slot = halves[which]}};
    for (std::size_t i = 1; i < given.size(); ++i) {
      half.operands.push_back({.kind = Operand::Kind::slot, .slot = temporary()});
      emit(extract(type->bits),
           {half.operands[i].slot, source(given[i], whole), constant(which * type->bits)});
    }
    statement_ = half;
    decode_scalar();
  }
  emit(join(type->bits), {result(given[0], whole), halves[0], halves[1]});
}

void Decoder::finish() {
  statement_ = {};
  guard_ = 0;
  emit(nullptr, {}).flow = Flow::exit;
  const auto find = [](const auto& declared, std::string_view name) {
    const auto found = declared.find(name);
    if (found == declared.end()) refuse("there is no label " + quoted(name));
    return found->second;
  };
  for (const auto& [position, name] : jumps_) {
    Instruction& jump = kernel_.code[position];
    if (jump.flow == Flow::branch) {
      jump.target = find(labels_, name);
      continue;
    }
    jump.target = static_cast<std::uint32_t>(kernel_.tables.size());
    std::vector<std::uint32_t>& table = kernel_.tables.emplace_back();
    for (const std::string_view label : find(tables_, name)) table.push_back(find(labels_, label));
  }
}

bool Decoder::has(std::string_view modifier) const {
  return std::ranges::count(statement_.modifiers, modifier) > 0;
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(statement_.modifiers, modifier);
  if (found == statement_.modifiers.end()) return false;
  statement_.modifiers.erase(found);
  return true;
}

std::optional<unsigned> Decoder::take_one(std::initializer_list<std::string_view> choices) {
  unsigned position = 0;
  for (const std::string_view choice : choices) {
    if (take(choice)) return position;
    ++position;
  }
  return {};
}

Type Decoder::take_type(std::string_view kinds) {
  const auto type = statement_.modifiers.empty() ? std::nullopt : type_named(statement_.modifiers.back());
  if (!type || kinds.find(type->kind) == std::string_view::npos) refuse("the instruction has no such type");
  statement_.modifiers.pop_back();
  return *type;
}

std::string_view Decoder::take_last() {
  if (statement_.modifiers.empty()) refuse("a modifier is missing");
  const std::string_view last = statement_.modifiers.back();
  statement_.modifiers.pop_back();
  return last;
}

void Decoder::expect_target(int oldest) const {
  if (target_ < oldest) refuse("the instruction needs sm_" + std::to_string(oldest));
}

bool Decoder::is_float() const {
  return std::ranges::any_of(statement_.modifiers, [](std::string_view name) {
    return name == "bf16" || type_named(name).value_or(pred).kind == 'f';
  });
}

void Decoder::expect_operands(std::size_t count) const {
  if (operands().size() != count) refuse("the instruction takes " + std::to_string(count) + " operands");
}

const Decoder::Register* Decoder::find_register(std::string_view name) {
  if (const auto known = registers_.find(name); known != registers_.end()) return &known->second;
  const std::size_t prefix = name.find_last_not_of("0123456789") + 1;
  const auto family = families_.find(name.substr(0, prefix));
  if (family == families_.end() || digits(name.substr(prefix), 10) >= family->second.second) return nullptr;
  return &registers_.emplace(name, Register{family->second.first, kernel_.slots++}).first->second;
}

Slot Decoder::checked_register(std::string_view name, Type type, bool may_be_wider) {
  const Register* found = find_register(name);
  if (found == nullptr) refuse(quoted(name) + " is not declared");
  if (may_be_wider ? found->type.bits < type.bits : found->type.bits != type.bits)
    refuse(quoted(name) + " is not as wide as the instruction's type");
  return found->slot;
}

Slot Decoder::source(const Operand& operand, Type type, bool may_be_wider) {
  if (operand.kind == Operand::Kind::slot) return operand.slot;
  const std::string_view word = operand.words.at(0);
  if (operand.kind == Operand::Kind::negated && type.kind == 'p') {
    return emit(each_lane([](bool a) { return !a; }), {temporary(), checked_register(word, pred, false)})
        .slots[0];
  }
  if (operand.kind != Operand::Kind::word) refuse("an operand is of the wrong kind");
  if (word[0] == '-' || (word[0] >= '0' && word[0] <= '9')) return constant(literal(word, type));
  if (const auto named = variables_.find(word); named != variables_.end()) return address_of(named->second);
  if (word == "%laneid") return input(Input::Kind::laneid, 0);
  if (word.size() > 2 && word[word.size() - 2] == '.' && word.back() >= 'x' && word.back() <= 'z') {
    using enum Input::Kind;
    const std::map<std::string_view, Input::Kind> specials = {
        {"%tid", tid}, {"%ntid", ntid}, {"%ctaid", ctaid}, {"%nctaid", nctaid}};
    const auto special = specials.find(word.substr(0, word.size() - 2));
    if (special != specials.end())
      return input(special->second, static_cast<std::uint64_t>(word.back() - 'x'));
  }
  return checked_register(word, type, may_be_wider);
}

Slot Decoder::result(const Operand& operand, Type type, bool may_be_wider) {
  if (operand.kind == Operand::Kind::slot) return operand.slot;
  if (operand.kind != Operand::Kind::word) refuse("the result is not a register");
  return operand.words[0] == "_" ? 0 : checked_register(operand.words[0], type, may_be_wider);
}

Slot Decoder::address(const Operand& operand, Space space) {
  if (operand.kind != Operand::Kind::address) refuse("an address is expected");
  if (const auto named = variables_.find(operand.words[0]); named != variables_.end()) {
    if (named->second.space != space) refuse(quoted(named->first) + " is in another space");
    return address_of(named->second);
  }
  const Register* base = find_register(operand.words[0]);
  if (base == nullptr || base->type.bits != 32 || space == Space::generic || space == Space::global)
    return checked_register(operand.words[0], {'b', 64}, false);
  return emit(extend(b32), {temporary(), base->slot}).slots[0];
}

Slot Decoder::whole_address(const Operand& operand, Space space) {
  const Slot base = address(operand, space);
  if (operand.offset == 0) return base;
  return emit(each_lane([](std::uint64_t a, std::uint64_t b) { return a + b; }),
              {temporary(), base, constant(static_cast<std::uint64_t>(operand.offset))})
      .slots[0];
}

Slot Decoder::address_of(Named& named) {
  if (named.address == 0) {
    std::vector<Variable>& space = named.space == Space::shared ? kernel_.shared : kernel_.local;
    // All dynamic arrays start at one place.
    auto place =
        named.variable.is_dynamic ? std::ranges::find(space, true, &Variable::is_dynamic) : space.end();
    if (place == space.end()) place = space.insert(place, named.variable);
    named.address = static_cast<std::uint64_t>(place - space.begin() + 1) << variable_shift;
  }
  return constant(named.address);
}

Slot Decoder::input(Input::Kind kind, std::uint64_t value) {
  const auto [entry, is_new] = inputs_.try_emplace({kind, value}, kernel_.slots);
  if (is_new) kernel_.inputs.push_back({kernel_.slots++, kind, value});
  return entry->second;
}

Slot Decoder::temporary() {
  if (temporaries_in_use_ == temporaries_.size()) temporaries_.push_back(kernel_.slots++);
  return temporaries_[temporaries_in_use_++];
}

Instruction& Decoder::emit(Action action, std::initializer_list<Slot> slots) {
  Instruction& in = kernel_.code.emplace_back();
  in.action = action;
  std::ranges::copy(slots, in.slots.begin());
  in.guard = guard_;
  in.guard_is_negated = guard_ != 0 && statement_.guard->kind == Operand::Kind::negated;
  in.line = statement_.line;
  return in;
}

void Decoder::emit_plain(Action action, Type result_type, std::initializer_list<Type> sources,
                         std::optional<std::uint64_t> mode) {
  expect_operands(sources.size() + 1);
  decltype(Instruction::slots) slots = {result(operands()[0], result_type)};
  std::size_t next = 1;
  for (const Type type : sources) {
    slots[next] = source(operands()[next], type);
    ++next;
  }
  if (mode) slots[next] = constant(*mode);
  emit(action, {}).slots = slots;
}

void Decoder::emit_jump(Flow flow, const Operand& target, Slot index) {
  jumps_.emplace_back(kernel_.code.size(), target.words.at(0));
  emit(nullptr, {index}).flow = flow;
}

}  // namespace simulator
