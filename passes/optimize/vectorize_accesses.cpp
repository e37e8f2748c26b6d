// Makes the accesses that passes/analysis/vector_accesses.h has grouped. Their members may stand in different
// branches, so the elements pass through variables:
//
//   let a = x[i]              var lane0, lane1
//   ...                  =>   lane0, lane1 = x[i], x[i + 1]     (one access)
//   let b = x[i + 1]          let a = lane0 ... let b = lane1

#include <span>

#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/analysis/vector_accesses.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

class Vectorizer : public Rewriter {
 public:
  explicit Vectorizer(bool needs_aligned_buffers) : needs_aligned_buffers_(needs_aligned_buffers) {}

 private:
  /// What the members of one access share.
  struct Shared {
    std::vector<SymbolRef> lanes;
    std::vector<Expr> constants;  ///< By lane, for the stores of one.
    SymbolRef passed;             ///< Whether its early test did.
  };

  void on_kernel(const Kernel& kernel) override {
    for (const Stmt& stmt : kernel.body) {
      if (stmt.kind == StmtKind::shared) copy(stmt);
    }
    emit_first_that_applies(plan_versions(module(), kernel, needs_aligned_buffers_));
  }

  // The tests are the same in every invocation, so a version may hold barriers.
  void emit_first_that_applies(std::span<const Version> versions) {
    const auto body = [&] {
      version_ = &versions.front();
      for (const auto& [stmt, member] : version_->members)
        places_[{member.access, member.lane}] = stmt->where;
      inline_block(kernel().body);
    };
    if (versions.size() == 1) return body();
    Expr applies = constant(true);
    for (const SymbolRef& size : versions.front().multiples)
      applies = applies & eq(ref(size) & (versions.front().assumed_multiple - 1), 0);
    if_(applies, body, [&] { emit_first_that_applies(versions.subspan(1)); }, Hint::aligned);
  }

  void on_stmt(const Stmt& stmt) override {
    const auto& scopes = version_->scopes;
    for (auto each = scopes.lower_bound({&stmt, 0}); each != scopes.end() && each->first.first == &stmt;
         ++each)
      declare_shared(*each->second);
    if (const auto test = version_->tests.find(&stmt); test != version_->tests.end())
      test_early(test->second);
    if (const auto member = version_->members.find(&stmt); member != version_->members.end())
      return take_part(stmt, member->second);
    const auto earlier = version_->repeats.find(stmt.symbol.get());
    if (earlier != version_->repeats.end()) return substitute(stmt.symbol, rewrite(ref(earlier->second)));
    if (stmt.kind != StmtKind::shared) copy(stmt);
  }

  void declare_shared(const Stmt& maker) {
    if (version_->copied.contains(maker.symbol.get()) ||
        version_->copied.contains(maker.value()->symbol.get()))
      return;
    const VectorMember& member = version_->members.at(&maker);
    Shared& shared = shared_[member.access] = {};
    while (shared.lanes.size() < member.lanes) shared.lanes.push_back(var("lane", zero(maker.value()->type)));
    shared.constants.resize(member.lanes);
    if (member.is_tested) shared.passed = var("passed", constant(false));
  }

  void test_early(const EarlyTest& test) {
    for (const Stmt* let : test.lets) copy(*let);
    Expr all = constant(true);
    for (const Expr& condition : test.conditions) all = all & rewrite(condition);
    assign(shared_.at(test.access).passed, all);
  }

  void take_part(const Stmt& stmt, const VectorMember& member) {
    if (version_->copied.contains(stmt.symbol.get())) return;
    if (const auto load = version_->copied.find(stmt.value()->symbol.get()); load != version_->copied.end()) {
      if (member.makes_access) make_copy(*load->second, stmt, member);
      return;
    }
    Shared& shared = shared_.at(member.access);
    if (is_store(stmt) && is_constant(stmt.value())) shared.constants[member.lane] = stmt.value();
    const SymbolRef& own = shared.lanes[member.lane];
    const auto together = [&] {
      if (is_store(stmt)) assign(own, rewrite(stmt.value()));
      if (!member.makes_access) return;
      std::vector<Expr> values(member.lanes);
      for (std::size_t lane = 0; lane < values.size() && is_store(stmt); ++lane)
        values[lane] = shared.constants[lane] ? shared.constants[lane] : read(shared.lanes[lane]);
      make_access(stmt, member, indices_for(stmt, member), values);
      for (std::size_t lane = 0; lane < values.size() && !is_store(stmt); ++lane)
        assign(shared.lanes[lane], values[lane]);
    };
    const auto alone = [&] { is_store(stmt) ? copy(stmt) : assign(own, rewrite(stmt.value())); };
    member.is_tested ? if_(read(shared.passed), together, alone, Hint::likely) : together();
    if (!is_store(stmt)) substitute(stmt.symbol, read(own));
  }

  void make_copy(const Stmt& load, const Stmt& store, const VectorMember& member) {
    std::vector<Expr> values(member.lanes);
    const std::vector<Expr> from = indices_for(load, member), to = indices_for(store, member);
    make_access(load, version_->members.at(&load), from, values);
    make_access(store, member, to, values);
  }

  std::vector<Expr> indices_for(const Stmt& stmt, const VectorMember& member) {
    const Expr index = rewrite(is_store(stmt) ? stmt.exprs[0] : stmt.value()->args[0]);
    std::vector<Expr> indices = {member.lane == 0 ? index : atom(index - member.lane)};
    while (indices.size() < member.lanes) indices.push_back(atom(indices[0] + indices.size()));
    return indices;
  }

  /// Stores `values`, or loads them.
  void make_access(const Stmt& stmt, const VectorMember& member, const std::vector<Expr>& indices,
                   std::vector<Expr>& values) {
    const bool stores = is_store(stmt);
    const SymbolRef& array = stores ? stmt.symbol : stmt.value()->symbol;
    Block access = block([&] {
      for (std::size_t lane = 0; lane < values.size(); ++lane) {
        set_where(places_[{member.access, lane}]);
        stores ? assign(array, {indices[lane]}, values[lane])
               : void(values[lane] = read(array, {indices[lane]}));
      }
    });
    access.front().lanes = static_cast<std::uint8_t>(values.size());
    for (Stmt& each : access) emit(std::move(each));
  }

  bool needs_aligned_buffers_;
  const Version* version_ = nullptr;
  std::unordered_map<std::size_t, Shared> shared_;
  std::map<std::pair<std::size_t, std::size_t>, Span> places_;  ///< By access and lane.
};

}  // namespace

Module vectorize_accesses(const Module& module, bool needs_aligned_buffers) {
  return Vectorizer(needs_aligned_buffers).run(module);
}

}  // namespace kiln::passes
