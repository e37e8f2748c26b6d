#include <doctest/doctest.h>
#include <kiln/target.h>

#include "tests/support/checks.h"

namespace kiln::test {
namespace {

TEST_CASE("a target prints, and parses back") {
  for (const Target& target :
       {Target::cpu(), Target::cpu(16, 32), Target::cpu(4, 16), Target::vulkan(), Target::cuda(),
        Target::named("h100,-shuffles"), Target::named("vulkan, subgroup=64, +int64")}) {
    CAPTURE(target.to_string());
    CHECK(Target::named(target.to_string()) == target);
  }
  CHECK_EQ(Target::cpu(16, 32).to_string(),
           "cpu,lanes=16,registers=32,l2=1048576,cores=4,assume=512,+scalef");
  CHECK_FALSE(Target::named("cuda,cores=1") == Target::cuda());
}

TEST_CASE("a card is known by its name, and a setting changes only itself") {
  const Target card = Target::named("h100,cores=114,-wide_accesses");
  CHECK_EQ(card.name(), "cuda");
  CHECK_EQ(card.compute_capability(), 90);
  CHECK_EQ(card.cores(), 114);
  CHECK_EQ(card.max_shared_bytes(), 227 * 1024);
  CHECK_EQ(card.subgroup_size(), 32);
  CHECK(card.has(Target::Feature::shuffles));
  CHECK_FALSE(card.has(Target::Feature::wide_accesses));
  // The least that Vulkan's specification allows.
  CHECK_EQ(Target::vulkan().max_invocations(), 128);
  CHECK_EQ(Target::vulkan().max_shared_bytes(), 16'384);
}

TEST_CASE("a card has matrix units from sm_80 on, and an unknown Vulkan device has no optional feature") {
  using enum Target::Feature;
  CHECK(Target::cuda().has(matrix_units));
  for (const char* text : {"t4", "cuda,sm=75,+matrix_units", "h100,-matrix_units", "cpu"})
    CHECK_FALSE(Target::named(text).has(matrix_units));
  const Target known = Target::named("vulkan,+shuffles,+wide_accesses,+matrix_units");
  for (const Target::Feature feature : {shuffles, wide_accesses, matrix_units}) {
    CHECK(known.has(feature));
    CHECK_FALSE(Target::vulkan().has(feature));
  }
}

TEST_CASE("a target that cannot be is refused") {
  for (const char* text :
       {"", ",", "h200x", "cuda,", "cuda,lanes=8", "vulkan,+scalef", "cpu,+simt", "cpu,scalef"})
    CHECK_EQ(error_of([&] { Target::named(text); }).code, ErrorCode::unknown_name);
  for (const char* text : {"cpu,lanes=12", "cpu,lanes", "cuda,cores=0", "cuda,cores=1e3",
                           "cuda,cores=99999999999", "vulkan,invocations=64"})
    CHECK_EQ(error_of([&] { Target::named(text); }).code, ErrorCode::invalid_argument);
  CHECK(has(error_of([] { Target::named("cuda,core=3"); }).fix, "`cores`"));
}

}  // namespace
}  // namespace kiln::test
