#include "backends/cpu/runs.h"

#include <algorithm>
#include <bit>
#include <map>

#include "passes/analysis/congruences.h"

namespace kiln::cpu {

namespace {

using ir::Stmt;
using ir::StmtKind;
using ir::Symbol;
using passes::Congruences;

constexpr std::size_t shortest = 4;

class Finder {
 public:
  Finder(const Divergence& in_strip, std::size_t longest) : in_strip_(in_strip), longest_(longest) {}

  std::unordered_map<const Symbol*, Run> runs;

  void visit(const ir::Block& block) {
    Open open;
    for (const Stmt& stmt : block) {
      if (stmt.kind == StmtKind::let) values_.define(*stmt.symbol, stmt.value());
      if (stmt.kind == StmtKind::for_) values_.define_counter(stmt);
      for (const ir::Block& inner : stmt.blocks) visit(inner);
      if (stmt.kind == StmtKind::let && stmt.value()->op == ir::Op::load) {
        add(open, stmt);
      } else if (!stmt.blocks.empty() || synchronizes(stmt)) {
        close(open);
      } else if (const Symbol* written = array_of(stmt); written != nullptr && open.contains(written)) {
        for (const auto& [base, loads] : open.at(written)) cut(loads);
        open.erase(written);
      }
    }
    close(open);
  }

 private:
  using Loads = std::map<std::uint32_t, const Stmt*>;  // By the constant in their index.
  using Bases = std::map<std::pair<DType, Congruences::Coefficients>, Loads>;
  using Open = std::unordered_map<const Symbol*, Bases>;  // By root.

  /// The root that a store or an atomic changes.
  static const Symbol* array_of(const Stmt& stmt) {
    const bool is_atomic = !stmt.exprs.empty() && ir::is_atomic(stmt.value()->op);
    const Symbol* symbol = is_atomic ? stmt.value()->symbol.get() : stmt.symbol.get();
    return symbol != nullptr && symbol->is_array() ? &symbol->root() : nullptr;
  }

  void add(Open& open, const Stmt& load) {
    const Symbol& array = *load.value()->symbol;
    if (array.kind == ir::SymbolKind::private_array || !in_strip_.varies(*load.symbol)) return;
    const Congruences::Sum index = values_.of(load.value()->args[0]);
    open[&array.root()][{array.type, index.terms}].try_emplace(static_cast<std::uint32_t>(index.constant),
                                                               &load);
  }

  void close(Open& open) {
    for (const auto& [root, bases] : std::exchange(open, {})) {
      for (const auto& [base, loads] : bases) cut(loads);
    }
  }

  void cut(const Loads& loads) {
    std::vector<const Stmt*> neighbours;
    for (const auto& [offset, load] : loads) {
      neighbours.push_back(load);
      if (loads.contains(offset + 1) && neighbours.size() < longest_) continue;
      for (std::span rest(neighbours); rest.size() >= shortest;
           rest = rest.subspan(std::bit_floor(rest.size())))
        accept(rest.first(std::bit_floor(rest.size())));
      neighbours.clear();
    }
  }

  // The statements of a block lie in one array, so their addresses give their order.
  void accept(std::span<const Stmt* const> loads) {
    Run run{{}, static_cast<std::size_t>(std::ranges::min_element(loads) - loads.begin())};
    for (const Stmt* load : loads) run.lets.push_back(load->symbol.get());
    runs.emplace(run.lets[run.first], run);
  }

  const Divergence& in_strip_;
  std::size_t longest_;
  Congruences values_{{}};
};

}  // namespace

std::unordered_map<const Symbol*, Run> find_runs(const ir::Kernel& kernel, const Divergence& in_strip,
                                                 std::size_t longest) {
  Finder finder(in_strip, longest);
  if (longest >= shortest) finder.visit(kernel.body);
  return std::move(finder.runs);
}

}  // namespace kiln::cpu
