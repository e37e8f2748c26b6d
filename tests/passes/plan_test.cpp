// Which kernels share their code, and which scratch buffers their memory.

#include <algorithm>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>

#include "backends/pipelines.h"
#include "ir/launch/dedup.h"
#include "ir/launch/schedule.h"
#include "ir/runtime/binding.h"
#include "tests/support/random_program.h"

using namespace kiln;

namespace {

ir::Plan plan_of(const std::string& body, const CompileOptions& options = {}) {
  return passes::plan(ir::module_of(parse("program p {\n" + body + "\n}")),
                      pipeline_for(Target::cpu(), options));
}

/// Whether `first`, over `a` and `b`, shares its code with `second`, over `c` and `d`.
bool share(const std::string& declarations, const std::string& first, const std::string& second,
           const CompileOptions& options = {}) {
  const std::string text = fmt::format("param n: u32\nparam m: u32\n{}\nkernel one {}\nkernel two {}",
                                       declarations, first, second);
  return plan_of(text, options).kernels.size() == 1;
}

std::string pairs(std::string_view a, std::string_view c) {
  return fmt::format("buffer a: read {0}\nbuffer b: write {0}\nbuffer c: read {1}\nbuffer d: write {1}", a,
                     c);
}

/// Each kernel makes the next of `sizes.size()` scratch buffers from the one before.
std::string chain(const std::vector<std::string>& sizes) {
  std::string text = "param n: u32\nbuffer out: write f32[]\n";
  for (std::size_t i = 0; i < sizes.size(); ++i)
    text += fmt::format("buffer t{}: scratch f32[{}]\n", i, sizes[i]);
  text += "kernel first workgroup(1) groups(1) { t0[0] = 1 }\n";
  for (std::size_t i = 1; i < sizes.size(); ++i)
    text += fmt::format("kernel k{0} workgroup(1) groups(1) {{ t{0}[0] = t{1}[0] + 1 }}\n", i, i - 1);
  return text + fmt::format("kernel last workgroup(1) groups(1) {{ out[] = t{}[0] }}", sizes.size() - 1);
}

std::uint64_t scratch_bytes(const std::string& body, std::uint32_t n) {
  const Program program = parse("program p {\n" + body + "\n}");
  const ir::Module& module = ir::module_of(program);
  const ir::Plan plan = passes::plan(module, pipeline_for(Target::cpu()));
  const ir::SymbolicSchedule schedule(module, plan);
  return schedule.evaluate(ir::bind_arguments(schedule.sizing, {{"n", n}}).sizes).scratch_bytes;
}

}  // namespace

TEST_CASE("kernels that differ only in names share their code") {
  const std::string first = "workgroup(8) groups(n) { let i = global_id.x; b[i] = a[i] + 1 }";
  CHECK(share(pairs("f32[n]", "f32[n]"), first,
              "workgroup(8) groups(n) { let j = global_id.x; d[j] = c[j] + 1 }"));
  CHECK(share(pairs("f32[n]", "f32[m]"), first,
              R"(workgroup(8) groups(m) { region "r" { let i = global_id.x; d[i] = c[i] + 1 } })"));
  CHECK(share("let p = n * 2\nlet q = n * 2\n" + pairs("f32[p]", "f32[q]"), first,
              "workgroup(8) groups(n) { let i = global_id.x; d[i] = c[i] + 1 }"));
}

TEST_CASE("kernels that differ in anything that their code may rest on do not") {
  const std::string first = "workgroup(8) groups(n) { b[global_id.x] = a[0] + 1 }";
  const std::string second = "workgroup(8) groups(m) { d[global_id.x] = c[0] + 1 }";
  const std::string alike = pairs("f32[n]", "f32[m]");
  REQUIRE(share(alike, first, second));
  CHECK_FALSE(share(alike, first, "workgroup(8) groups(m) { d[global_id.x] = c[0] + 2 }"));
  CHECK_FALSE(share(alike, first, "workgroup(8) groups(m) { d[global_id.y] = c[0] + 1 }"));
  CHECK_FALSE(share(alike, first, "workgroup(8) groups(m) { d[global_id.x] += c[0] + 1 }"));
  CHECK_FALSE(share(alike, first, "workgroup(8) groups(m) { d[global_id.x] = d[0] + 1 }"));
  CHECK_FALSE(share(alike, first, "workgroup(4) groups(m) { d[global_id.x] = c[0] + 1 }"));
  CHECK_FALSE(share(alike, first, "workgroup(8) groups(n) { d[global_id.x] = c[0] + 1 }"));
  CHECK_FALSE(share(pairs("f32[n]", "i32[m]"), first, second));
  CHECK_FALSE(share(pairs("f32[n]", "f32[m + 1]"), first, second));
  CHECK_FALSE(share("require n > 0, \"none\"\n" + alike, first, second));
  CHECK_FALSE(share("let k = n / 2\nrequire k > 0, \"none\"\n" + alike, first, second));
  CHECK(share("require n > 0, \"none\"\nrequire m > 0, \"none\"\n" + alike, first, second));
  CHECK_FALSE(share(alike, first, second, {.fixed = {{"n", 3}, {"m", 4}}}));
  CHECK(share(alike, first, second, {.fixed = {{"n", 4}, {"m", 4}}}));
}

TEST_CASE("each check that is left in a lowered kernel can be traced to its place in a twin") {
  test::check_random_programs(60, [](const test::Trial& trial) {
    const ir::Module& module = ir::module_of(trial.program);
    const ir::Deduplication dedup = ir::deduplicate_kernels(module);
    const ir::Module lowered = passes::lower(module, pipeline_for(Target::cpu()));
    for (std::size_t k = 0; k < module.kernels.size(); ++k) {
      ir::walk_in_regions(lowered.kernels[k].body, [&](const ir::Stmt& stmt, const std::string& regions) {
        if (stmt.kind != ir::StmtKind::assert_) return;
        const ir::CheckSite wanted{stmt.where, stmt.text, regions};
        INFO(stmt.text, " at ", stmt.where.line, ":", stmt.where.column, " in\n", trial.program.to_text());
        CHECK(std::ranges::any_of(dedup.kernels[k].sites,
                                  [&](const ir::CheckSite& site) { return std::is_eq(site <=> wanted); }));
      });
    }
    return evaluate(trial.program, trial.arguments);
  });
}

TEST_CASE("a chain of scratch buffers needs room for two neighbours") {
  CHECK_EQ(scratch_bytes(chain({"n", "n", "n", "n", "n", "n"}), 1024), 2 * 4096);
  CHECK_EQ(scratch_bytes(chain({"n", "4 * n", "n", "4 * n", "n"}), 1024), 5 * 4096);
  CHECK_EQ(scratch_bytes(chain({"9 * n", "n", "n", "n", "9 * n", "n"}), 1024), 10 * 4096);
}

TEST_CASE("a scratch buffer is filled just before its first use, and an unused one takes no room") {
  const ir::Plan plan = plan_of(R"(
    buffer early: scratch f32[4]
    buffer unused: scratch f32[4] = 1
    buffer late: scratch f32[4] = 2
    buffer out: write f32[2] = 3
    kernel a workgroup(1) groups(1) { early[0] = 5 }
    kernel b workgroup(1) groups(1) { out[0] = early[0] }
    kernel c workgroup(1) groups(1) { out[1] = late[0] })");
  CHECK_EQ(plan.scratch_slots, std::vector<ir::ScratchSlot>{{0, 2}});
  REQUIRE_EQ(plan.fills.size(), 2);
  CHECK_EQ(plan.fills[0].binding, 3);
  CHECK_EQ(plan.fills[0].before, 0);
  CHECK_EQ(plan.fills[1].binding, 2);
  CHECK_EQ(plan.fills[1].before, 2);
}

TEST_CASE("thousands of kernels and buffers are planned") {
  const ir::Plan plan = plan_of(chain(std::vector<std::string>(5000, "n")));
  CHECK_EQ(plan.dispatches.size(), 5001);
  CHECK_EQ(plan.kernels.size(), 3);
  CHECK_EQ(plan.scratch_slots.size(), 2);
}
