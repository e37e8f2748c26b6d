#include "ir/text/scope.h"

#include "ir/core/reject.h"
#include "ir/support/messages.h"
#include "ir/text/foreign_words.h"

namespace kiln::ir {

void Scope::declare(const Token& name, Meaning meaning, bool wrapped) {
  const auto [entry, is_new] =
      entries_.emplace(name.text, Entry{std::move(meaning), name.where, wrapped, mark()});
  if (!is_new) reject_duplicate(module_, name.text, name.where, entry->second.where);
  order_.push_back(name.text);
}

const Scope::Entry* Scope::entry(std::string_view name) const {
  if (const auto found = entries_.find(name); found != entries_.end()) return &found->second;
  const Entry* outer = outer_ != nullptr ? outer_->entry(name) : nullptr;
  return outer != nullptr && outer->position < outer_mark_ ? outer : nullptr;
}

std::vector<std::string> Scope::names() const {
  std::vector<std::string> all(order_.rbegin(), order_.rend());
  for (std::size_t i = outer_mark_; i-- > 0;) all.emplace_back(outer_->order_[i]);
  return all;
}

const Meaning* Scope::find(std::string_view name) const {
  const Entry* found = entry(name);
  return found == nullptr ? nullptr : &found->meaning;
}

const Meaning& Scope::resolve(const Token& name) const {
  if (const Meaning* meaning = find(name.text)) return *meaning;
  std::vector<std::string> known = names();
  for (const OpInfo& op : all_ops()) {
    if (op.form == Form::id) known.emplace_back(op.name);
  }
  known.insert(known.end(), {"true", "false", "inf", "nan"});
  const std::string best = nearest(name.text, known);
  const std::string guess = best.empty() ? "declare it before this use, in this block or one around it."
                                         : "did you mean " + in_quotes(best) + "?";
  reject(module_, {ErrorCode::unknown_name, name.where, "unknown name " + in_quotes(name.text),
                   foreign_advice(name.text, WordRole::value).value_or(guess)});
}

const SymbolRef& Scope::symbol(const Token& name) const {
  const Meaning& meaning = resolve(name);
  if (const auto* symbol = std::get_if<SymbolRef>(&meaning)) return *symbol;
  const Symbol declared{.name = std::string(name.text), .where = entry(name.text)->where};
  reject(module_,
         {ErrorCode::invalid_program, name.where,
          in_quotes(name.text) + (std::holds_alternative<DType>(meaning) ? " is a type" : " is a constant") +
              ", not a variable or an array",
          "name a variable or an array here.", &declared});
}

std::optional<DType> Scope::type_named(std::string_view name) const {
  const auto* alias = std::get_if<DType>(find(name));
  return alias != nullptr ? *alias : dtype_named(name);
}

std::vector<std::string> Scope::type_names() const {
  std::vector<std::string> types = names();
  std::erase_if(types, [&](const std::string& name) { return !type_named(name); });
  for (const DType type : {f32, u32, i32, f64, u64, i64, boolean, f16, bf16, u8, i8, u16, i16})
    types.emplace_back(name_of(type));
  return types;
}

void Scope::leave(std::size_t mark) {
  for (; order_.size() > mark; order_.pop_back()) entries_.erase(order_.back());
}

}  // namespace kiln::ir
