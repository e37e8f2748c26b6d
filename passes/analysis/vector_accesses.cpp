#include "passes/analysis/vector_accesses.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "passes/analysis/accesses.h"

namespace kiln::passes {

namespace {

using ir::Expr;
using ir::Stmt;
using ir::Symbol;

constexpr unsigned widest_bytes = 16;

/// Joins the accesses to one buffer or shared array. Memory that is written has one element type, so two of
/// its accesses are apart if they have one base and different offsets; with different bases they may meet.
class Grouper {
 public:
  Grouper(const AccessAnalysis& analysis, const std::vector<Access>& accesses, Version& version)
      : analysis_(analysis), accesses_(accesses), version_(version) {}

  /// Loads move first, and stores then stay clear of them.
  void run() {
    for (unsigned lanes = widest_bytes; lanes > 1; lanes /= 2) join_loads(lanes);
    for (unsigned lanes = widest_bytes; lanes > 1; lanes /= 2) join_stores(lanes);
  }

 private:
  using Kind = Access::Kind;

  /// Accesses to one aligned run of elements, which have a bit each in the masks.
  struct Run {
    std::vector<const Access*> members;
    unsigned touched = 0;
    unsigned overwritten = 0;  ///< Since the first member.
  };
  using Runs = std::map<std::tuple<std::size_t, std::size_t, std::uint64_t, DType>, Run>;

  static Runs::key_type run_of(const Access& access, unsigned lanes) {
    return {access.place, access.base, access.offset / lanes, access.array->type};
  }

  static unsigned every(unsigned lanes) { return (1U << lanes) - 1; }

  bool may_join(const Access& access, Kind kind, unsigned lanes) const {
    return access.kind == kind && lanes * size_of(access.array->type) <= widest_bytes &&
           access.zeros >= std::countr_zero(lanes) && !version_.members.contains(access.stmt);
  }

  /// The elements of the run that `access` may touch, when it and the `span` around it are made.
  static unsigned meeting(const Run& run, unsigned lanes, const Access& access, unsigned span = 1) {
    const Access& member = *run.members.front();
    if (access.kind == Kind::barrier || access.base != member.base) return every(lanes);
    unsigned mask = 0;
    for (unsigned lane = 0; lane < lanes; ++lane) {
      if ((member.offset / lanes * lanes + lane) / span == access.offset / span) mask |= 1U << lane;
    }
    return mask;
  }

  void join_loads(unsigned lanes) {
    Runs open;
    const auto close = [&](const Run& run) {
      if (run.touched == every(lanes)) accept(run, lanes, *run.members.front());
    };
    for (const Access& access : accesses_) {
      if (may_join(access, Kind::load, lanes)) {
        Run& run = open[run_of(access, lanes)];
        const unsigned bit = 1U << access.offset % lanes;
        if ((run.overwritten & bit) != 0) close(std::exchange(run, {}));
        run.members.push_back(&access);
        run.touched |= bit;
      } else if (access.kind != Kind::load && accesses_.front().array->access != BufferAccess::read) {
        for (auto entry = open.begin(); entry != open.end();) {
          Run& run = entry->second;
          run.overwritten |= meeting(run, lanes, access);
          const bool is_over = run.overwritten == every(lanes);
          if (is_over) close(run);
          entry = is_over ? open.erase(entry) : std::next(entry);
        }
      }
    }
    for (const auto& [key, run] : open) close(run);
  }

  void join_stores(unsigned lanes) {
    Runs open;
    for (const Access& access : accesses_) {
      unsigned span = 1;
      if (const auto moved = version_.members.find(access.stmt);
          moved != version_.members.end() && access.kind == Kind::load) {
        if (moved->second.makes_access) {
          span = moved->second.lanes;
        } else if (!moved->second.is_tested) {
          continue;
        }
      }
      std::erase_if(open, [&](const auto& entry) {
        return entry.second.members.front()->place != access.opposite &&
               (entry.second.touched & meeting(entry.second, lanes, access, span)) != 0;
      });
      if (!may_join(access, Kind::store, lanes)) continue;
      const auto entry = open.try_emplace(run_of(access, lanes)).first;
      Run& run = entry->second;
      run.members.push_back(&access);
      run.touched |= 1U << access.offset % lanes;
      if (run.touched != every(lanes)) continue;
      accept(run, lanes, access);
      open.erase(entry);
    }
  }

  void accept(const Run& run, unsigned lanes, const Access& maker) {
    const std::size_t number = version_.members.size();
    const Access& first = *run.members.front();
    const bool is_tested = std::ranges::any_of(
        run.members, [&](const Access* member) { return member->checked_place != first.checked_place; });
    if (is_tested) {
      EarlyTest test{number, {}, {}};
      for (const Access* member : run.members) {
        if (member->check == nullptr) continue;
        test.conditions.push_back(member->check->exprs[0]);
        if (!analysis_.bring_forward(test.conditions.back(), first.time, test.lets)) return;
      }
      version_.tests.emplace(first.check != nullptr ? first.check : first.stmt, std::move(test));
    }
    for (const Access* member : run.members) {
      version_.members[member->stmt] = {number, lanes, static_cast<unsigned>(member->offset % lanes),
                                        member == &maker, is_tested};
    }
    version_.scopes.emplace(std::pair(maker.scope, first.time), maker.stmt);
  }

  const AccessAnalysis& analysis_;
  const std::vector<Access>& accesses_;
  Version& version_;
};

std::set<const Symbol*> streamed_arrays(const ir::Kernel& kernel) {
  std::set<const Symbol*> arrays;
  for (const Stmt& stmt : kernel.body) {
    if (stmt.kind == ir::StmtKind::shared && stmt.hint == ir::Hint::streamed)
      arrays.insert(stmt.symbol.get());
  }
  return arrays;
}

void find_copies(const ir::Kernel& kernel, const AccessAnalysis& analysis, Version& version) {
  const std::set<const Symbol*> streamed = streamed_arrays(kernel);
  if (streamed.empty()) return;
  std::map<const Symbol*, int> uses;
  ir::walk(kernel.body, [&](const Stmt& stmt) {
    ir::walk_exprs(stmt, [&](const Expr& node) { ++uses[node->symbol.get()]; });
  });
  const auto member_of = [&](const Stmt* stmt) {
    const auto found = version.members.find(stmt);
    return found == version.members.end() || found->second.is_tested ? nullptr : &found->second;
  };
  std::map<const Symbol*, const Stmt*> loads;
  std::map<std::size_t, std::size_t> sizes;  // Of each access, in members.
  for (const auto& [root, accesses] : analysis.by_root) {
    const auto writes = [](const Access& each) {
      return each.kind == Access::Kind::store || each.kind == Access::Kind::atomic;
    };
    if (root->kind != ir::SymbolKind::buffer || std::ranges::any_of(accesses, writes)) continue;
    for (const Access& access : accesses) {
      if (member_of(access.stmt) == nullptr) continue;
      ++sizes[member_of(access.stmt)->access];
      if (uses[access.stmt->symbol.get()] == 1) loads.emplace(access.stmt->symbol.get(), access.stmt);
    }
  }
  std::map<std::pair<std::size_t, std::size_t>, std::vector<const Stmt*>> pairs;  // By load and store.
  for (const auto& [stmt, store] : version.members) {
    if (!streamed.contains(stmt->symbol.get()) || store.is_tested) continue;
    const auto source = loads.find(stmt->value()->symbol.get());
    if (source == loads.end()) continue;
    const VectorMember& load = *member_of(source->second);
    if (load.lane == store.lane && load.lanes == store.lanes)
      pairs[{load.access, store.access}].push_back(source->second);
  }
  for (const auto& [accesses, members] : pairs) {
    if (members.size() != member_of(members[0])->lanes || members.size() != sizes.at(accesses.first))
      continue;
    for (const Stmt* load : members) version.copied.emplace(load->symbol.get(), load);
  }
}

/// Shared arrays are always aligned.
Version plan_version(const ir::Kernel& kernel, bool has_aligned_buffers,
                     const std::vector<ir::SymbolRef>& sizes) {
  unsigned multiple = 4;
  for (const Symbol* array : streamed_arrays(kernel))
    multiple = std::max(multiple, widest_bytes / static_cast<unsigned>(size_of(array->type)));
  Multiples multiples;
  for (const ir::SymbolRef& size : sizes) multiples.emplace(size.get(), multiple);
  AccessAnalysis analysis(kernel, multiples);
  Version version{.multiples = sizes, .assumed_multiple = multiple, .repeats = std::move(analysis.repeats)};
  for (const auto& [root, accesses] : analysis.by_root) {
    if (has_aligned_buffers || root->kind == ir::SymbolKind::shared_array)
      Grouper(analysis, accesses, version).run();
  }
  find_copies(kernel, analysis, version);
  return version;
}

/// The accesses that a version's vector ones spare, in sixteenths.
std::size_t savings(const Version& version) {
  std::size_t total = 0;
  for (const auto& [stmt, member] : version.members) total += widest_bytes - widest_bytes / member.lanes;
  return total;
}

/// The integer uniforms that the kernel reads, in the order of their declarations.
std::vector<ir::SymbolRef> sizes_of(const ir::Module& module, const ir::Kernel& kernel) {
  std::set<const Symbol*> read;
  ir::walk(kernel.body, [&](const Stmt& stmt) {
    ir::walk_exprs(stmt, [&](const Expr& expr) {
      if (expr->op == ir::Op::ref && is_integer(expr->type) && size_of(expr->type) >= 4)
        read.insert(expr->symbol.get());
    });
  });
  std::vector<ir::SymbolRef> sizes;
  for (const ir::Decl& decl : module.decls) {
    if (read.contains(decl.symbol.get())) sizes.push_back(decl.symbol);
  }
  return sizes;
}

}  // namespace

std::vector<Version> plan_versions(const ir::Module& module, const ir::Kernel& kernel,
                                   bool needs_aligned_buffers) {
  constexpr std::size_t max_sizes = 32;  // Each costs an analysis.
  std::vector<Version> versions = {plan_version(kernel, !needs_aligned_buffers, {})};
  const auto is_better = [&](const Version& version) { return savings(version) > savings(versions.back()); };
  if (Version aligned = needs_aligned_buffers ? plan_version(kernel, true, {}) : Version();
      is_better(aligned))
    versions.push_back(std::move(aligned));

  const std::vector<ir::SymbolRef> sizes = sizes_of(module, kernel);
  Version best = sizes.size() <= max_sizes ? plan_version(kernel, true, sizes) : Version();
  if (is_better(best)) {
    // Of two factors that would each do, the later is kept: it tends to be the length of a row.
    for (const ir::SymbolRef& size : sizes) {
      std::vector<ir::SymbolRef> others = best.multiples;
      std::erase(others, size);
      if (Version without = plan_version(kernel, true, others); savings(without) >= savings(best))
        best = std::move(without);
    }
    versions.push_back(std::move(best));
  }
  std::ranges::reverse(versions);
  return versions;
}

}  // namespace kiln::passes
