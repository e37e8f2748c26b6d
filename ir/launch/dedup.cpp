#include "ir/launch/dedup.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace kiln::ir {

namespace {

/// A structure, written out so that equal words mean equal structures.
using Words = std::vector<std::uint64_t>;

template <class... Small>
std::uint64_t pack(Small... bytes) {
  std::uint64_t word = 0;
  ((word = word << 8 | static_cast<std::uint8_t>(bytes)), ...);
  return word;
}

/// What is known of a module's declarations.
class Outline {
 public:
  explicit Outline(std::vector<Decl>& decls) : decls_(decls) {
    std::unordered_set<std::uint64_t> required;
    for (std::uint32_t i = 0; i < decls.size(); ++i) {
      Decl& decl = decls[i];
      if (decl.symbol) positions_.emplace(decl.symbol.get(), i);
      if (decl.kind == DeclKind::param) name_value(decl, number({pack(Op::ref), i}));
      if (decl.kind == DeclKind::let) name_value(decl, number_of(decl.value));
      if (decl.kind == DeclKind::require && required.insert(number_of(decl.value)).second) index_require(i);
    }
  }

  const Decl& decl(std::uint32_t position) const { return decls_[position]; }
  /// Nothing for what a kernel declares.
  std::optional<std::uint32_t> position_of(const Symbol& symbol) const {
    const auto found = positions_.find(&symbol);
    return found == positions_.end() ? std::nullopt : std::optional(found->second);
  }
  /// The first uniform with the same value; any other symbol itself.
  const SymbolRef& original(const SymbolRef& symbol) const {
    return symbol->kind == SymbolKind::uniform ? names_.at(values_.at(symbol.get())) : symbol;
  }
  /// The `require`s that depend on a param, without those that repeat an earlier one.
  std::span<const std::uint32_t> requires_on(const Symbol& param) const {
    const auto found = requires_.find(&param);
    return found == requires_.end() ? std::span<const std::uint32_t>() : found->second;
  }

 private:
  std::uint64_t number(Words value) {
    return numbers_.try_emplace(std::move(value), numbers_.size()).first->second;
  }

  std::uint64_t number_of(const Expr& root) {
    std::unordered_map<const Node*, std::uint64_t> done;
    for (const Expr& expr : post_order(root)) {
      Words value = {pack(expr->type, expr->op), expr->bits};
      for (const Expr& arg : expr->args) value.push_back(done.at(arg.get()));
      done[expr.get()] = expr->symbol ? values_.at(expr->symbol.get()) : number(std::move(value));
    }
    return done.at(root.get());
  }

  void name_value(Decl& decl, std::uint64_t value) {
    values_.emplace(decl.symbol.get(), value);
    const auto [first, is_new] = names_.try_emplace(value, decl.symbol);
    if (!is_new) decl.value = ref(first->second, decl.where);
  }

  void index_require(std::uint32_t position) {
    std::unordered_set<const Symbol*> seen;
    for (std::vector<Expr> pending = {decls_[position].value}; !pending.empty();) {
      const std::vector<Expr> nodes = post_order(pending.back());
      pending.pop_back();
      for (const Expr& expr : nodes) {
        if (!expr->symbol || !seen.insert(expr->symbol.get()).second) continue;
        const Decl& source = decls_[positions_.at(expr->symbol.get())];
        if (source.kind == DeclKind::let) {
          pending.push_back(source.value);
        } else {
          requires_[source.symbol.get()].push_back(position);
        }
      }
    }
  }

  const std::vector<Decl>& decls_;
  std::unordered_map<const Symbol*, std::uint32_t> positions_;
  std::map<Words, std::uint64_t> numbers_;  ///< Uniform expressions that are alike get the same number.
  std::unordered_map<const Symbol*, std::uint64_t> values_;
  std::unordered_map<std::uint64_t, SymbolRef> names_;
  std::unordered_map<const Symbol*, std::vector<std::uint32_t>> requires_;
};

/// Writes out a kernel and what it depends on. Symbols are numbered as they are met.
class Describer {
 public:
  Describer(const Outline& outline, KernelInstance& instance) : outline_(outline), instance_(instance) {}

  Words run(const Kernel& kernel) && {
    words_.assign(kernel.workgroup.begin(), kernel.workgroup.end());
    write(kernel.groups);
    write(kernel.body);
    words_.push_back(end_of_block);
    // Describing one symbol may bring up others.
    // NOLINTNEXTLINE(modernize-loop-convert)
    for (std::size_t next = 0; next < met_.size(); ++next) describe(SymbolRef(met_[next]));
    // Checks that read alike share a fault code, so duplicates must agree on which do.
    std::map<CheckSite, std::uint64_t> sites;
    walk_check_sites(kernel.body, [&](CheckSite site) {
      const auto [entry, is_new] = sites.try_emplace(site, sites.size());
      if (is_new) instance_.sites.push_back(std::move(site));
      words_.push_back(entry->second);
    });
    instance_.needs.assign(needs_.begin(), needs_.end());
    return std::move(words_);
  }

 private:
  static constexpr std::uint64_t end_of_block = ~std::uint64_t{0};

  void write(const Block& block) {
    for (const Stmt& stmt : block) {
      if (stmt.kind == StmtKind::region) {
        write(stmt.blocks[0]);
        continue;
      }
      words_.push_back(
          pack(stmt.kind, stmt.hint, stmt.fault, stmt.compound.has_value(), stmt.compound.value_or(Op{})));
      write(stmt.symbol);
      write(stmt.exprs);
      words_.push_back(stmt.blocks.size());
      for (const Block& nested : stmt.blocks) {
        write(nested);
        words_.push_back(end_of_block);
      }
    }
  }

  void write(std::span<const Expr> roots) {
    words_.push_back(roots.size());
    for (const Expr& root : roots) pending_.push_back(root.get());
    while (!pending_.empty()) {
      const Node& node = *pending_.back();
      pending_.pop_back();
      words_.push_back(node.args.size() << 16 | pack(node.op, node.type));
      words_.push_back(node.bits);
      write(node.symbol);
      for (const Expr& arg : node.args) pending_.push_back(arg.get());
    }
  }

  void write_if_any(const Expr& expr) { write(std::span(&expr, expr ? 1 : 0)); }

  void write(const SymbolRef& symbol) {
    if (!symbol) return words_.push_back(0);
    const SymbolRef& original = outline_.original(symbol);
    if (original != symbol) needs_.insert(*outline_.position_of(*symbol));
    const auto [entry, is_new] = numbers_.try_emplace(original.get(), numbers_.size() + 1);
    if (is_new) met_.push_back(original);
    words_.push_back(entry->second);
  }

  void describe(const SymbolRef& symbol) {
    words_.push_back(pack(symbol->kind, symbol->type, symbol->access));
    if (symbol->is_array()) {
      write(symbol->dims);
      write(symbol->strides);
      write_if_any(symbol->offset);
      write(symbol->base);
    }
    const std::optional<std::uint32_t> position = outline_.position_of(*symbol);
    if (!position) return;
    needs_.insert(*position);
    instance_.symbols.push_back(symbol);
    const Decl& decl = outline_.decl(*position);
    write_if_any(decl.kind == DeclKind::let ? decl.value : Expr());
    for (const std::uint32_t require : outline_.requires_on(*symbol)) {
      if (needs_.insert(require).second) write_if_any(outline_.decl(require).value);
    }
    words_.push_back(end_of_block);
  }

  const Outline& outline_;
  KernelInstance& instance_;
  Words words_;
  std::vector<const Node*> pending_;
  std::unordered_map<const Symbol*, std::uint64_t> numbers_;
  std::vector<SymbolRef> met_;
  std::set<std::uint32_t> needs_;
};

}  // namespace

Deduplication deduplicate_kernels(const Module& module, const Threads& threads) {
  Deduplication dedup{{}, {}, module.decls};
  for (Decl& decl : dedup.decls) {
    if (decl.is_opaque) decl = {DeclKind::param, decl.where, decl.symbol};
  }
  const Outline outline(dedup.decls);
  for (const Kernel& kernel : module.kernels)
    dedup.kernels.push_back({0, kernel.name, kernel.where, kernel.groups});
  // Sets are numbered afterwards, so that the order in which threads find them does not show.
  constexpr std::size_t batch = 64;
  std::map<Words, std::optional<std::uint32_t>> sets;
  std::vector<std::optional<std::uint32_t>*> numbers(module.kernels.size());
  std::mutex mutex;
  in_parallel((numbers.size() + batch - 1) / batch, threads, [&](std::size_t part) {
    for (std::size_t i = part * batch; i < std::min(numbers.size(), (part + 1) * batch); ++i) {
      Words words = Describer(outline, dedup.kernels[i]).run(module.kernels[i]);
      const std::scoped_lock lock(mutex);
      numbers[i] = &sets[std::move(words)];
    }
  });
  for (std::uint32_t i = 0; i < numbers.size(); ++i) {
    std::optional<std::uint32_t>& number = *numbers[i];
    if (!number) {
      number = static_cast<std::uint32_t>(dedup.firsts.size());
      dedup.firsts.push_back(i);
    }
    dedup.kernels[i].set = *number;
  }
  return dedup;
}

Module isolate(const Module& module, const Deduplication& dedup, std::size_t kernel) {
  Module result{module.name, module.sources, {}, {module.kernels[kernel]}};
  for (const std::uint32_t position : dedup.kernels[kernel].needs)
    result.decls.push_back(dedup.decls[position]);
  return result;
}

}  // namespace kiln::ir
