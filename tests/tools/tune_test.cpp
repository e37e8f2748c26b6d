// `--tune`, `--tuning` and `--target`. No test depends on which candidate is the fastest, unless it is by
// far.

#include "tests/tools/shell.h"

namespace kiln::test {
namespace {

// `tile` must divide 64 for the results to be right, `waste` only costs time, and `racy` takes the barrier
// away.
constexpr const char* kernel = R"(program copy {
  const tile = 8
  const waste = 1
  const racy = 0
  buffer x: read f32[64]
  buffer y: write f32[64] = 0
  kernel main workgroup(tile) groups(64 / tile) {
    shared s: f32[tile]
    var v = x[global_id.x]
    for i in 0..waste * (racy == 1 ? 1 : 2000) { v = max(v, x[global_id.x] - f32(i)) }
    s[local_id.x] = v
    if racy == 0 { barrier }
    y[global_id.x] = s[local_id.x] + min(abs(s[0]), 0)
  }
})";

const std::string product = "matmul lhs=f32[40,64] rhs=f32[64,48] ";

TEST_CASE_FIXTURE(Shell, "an op is tuned into a file, which later runs, dumps and exports use") {
  const Result first = run("ir-eval " + product + "--tune t.json --tune-seconds 2 -o out.safetensors --json");
  REQUIRE_MESSAGE(first.status == 0, first.err);
  CHECK(has(first.err, "[2/"));
  CHECK_FALSE(has(first.err, "rejected"));
  const Json tuned = first.json().at("tuned").at(0);
  CHECK_EQ(tuned.at("problem"), "matmul f32 batch=1 m=40 n=48 k=64 layout=nn");
  CHECK_GT(tuned.at("tried").get<int>(), 1);

  output("ir-eval add lhs=f32[99] rhs=f32[99] --tune t.json --tune-seconds 0 --backend vulkan");
  Json file = Json::parse(contents_of(path("t.json")));
  CHECK_EQ(file.at("format_version"), 1);
  REQUIRE_EQ(file.at("tunings").size(), 2);
  CHECK_EQ(file.at("tunings").at(0).at("config"), tuned.at("config"));

  // The second candidate, as the progress names it.
  const std::size_t start = first.err.find("] ") + 2;
  file["tunings"][0]["config"] = first.err.substr(start, first.err.find(':', start) - start);
  write("t.json", "\xef\xbb\xbf" + file.dump() + "\r\n");
  const Result with = run("ir-dump " + product + "--tuning t.json");
  CHECK_EQ(with.err, "");
  CHECK(with.out != output("ir-dump " + product));
  output("ir-dump " + product + "--export cpu -o a/; ir-dump " + product +
         "--export cpu -o b/ --tuning t.json");
  CHECK(contents_of(path("a/matmul.o")) != contents_of(path("b/matmul.o")));

  const Result elsewhere = run("ir-dump " + product + "--tuning t.json --target h100");
  CHECK(has(elsewhere.err, "warning: `t.json` has no tiling"));
  CHECK(elsewhere.out == output("ir-dump " + product + "--target h100"));
}

TEST_CASE_FIXTURE(Shell,
                  "a kernel's consts are tuned, and a wrong result, a race or a bad value is never chosen") {
  write("copy.kir", kernel);
  const Result result =
      run("ir-eval copy.kir x=f32[64] tile=[0,48,16] waste=50,1 racy=[1,0] --tune t.json --json");
  REQUIRE_MESSAGE(result.status == 0, result.err);
  CHECK_EQ(result.json().at("tuned").at(0).at("config"), "tile=16,waste=1,racy=0");
  for (const char* reason : {"rejected: mismatch", "rejected: data-race", "tile=0,waste=1,racy=0: rejected"})
    CHECK_MESSAGE(has(result.err, reason), result.err);
  CHECK(has(output("ir-dump copy.kir --tuning t.json"), "workgroup(16"));
  CHECK(has(output("ir-dump copy.kir tile=4 --tuning t.json"), "workgroup(4"));
  CHECK(has(output("ir-dump copy.kir"), "workgroup(8"));

  const std::string before = contents_of(path("t.json"));
  failure("ir-eval copy.kir x=f32[64] tile=[48] --tune t.json", 1, "mismatch");
  CHECK_EQ(contents_of(path("t.json")), before);
}

TEST_CASE_FIXTURE(Shell, "Ctrl-C keeps what has been found") {
  const Result result =
      run("touch log; timeout 300 ir-eval matmul lhs=f32[700,700] rhs=f32[700,700] --tune t.json "
          "--tune-seconds 600 2>log &\n"
          "while kill -0 $! && ! grep -qF '[2/' log; do sleep 0.01; done; kill -INT $!; wait $!");
  CHECK_EQ(result.status, 130);
  CHECK(has(contents_of(path("t.json")), "m=700"));
}

TEST_CASE_FIXTURE(Shell, "a bad request or file is refused before any work, and the file is left as it is") {
  write("copy.kir", kernel);
  for (const char* words :
       {"copy.kir x=f32[64]", "copy.kir x=f32[64] tile=[8,,16]", "relu input=f32[n]",
        "relu input=[1] --backend all", "relu input=[1] --tuning u.json", "relu input=[1] --tune-seconds -1"})
    failure(std::string("ir-eval --tune t.json ") + words, 2, "usage");
  CHECK_EQ(run("test -e t.json").status, 1);
  CHECK_EQ(run("ir-eval relu input=[1] --tune no/t.json").status, 2);
  CHECK_EQ(run("ir-eval relu input=[1] --tuning t.json").status, 2);
  for (const std::string text :
       {"notes", "[]", R"({"format_version": 2, "tunings": []})", R"({"format_version": 1, "tunings": 3})",
        R"({"format_version": 1, "tunings": [{"target": "tpu", "problem": "", "config": ""}]})",
        R"({"format_version": 1, "tunings": [{"target": "cpu", "problem": "", "config": "fast"}]})"}) {
    write("t.json", text);
    failure("ir-eval relu input=[1] --tune t.json", 2, "invalid-file");
    failure("ir-dump relu input=[1] --tuning t.json", 2, "invalid-file");
    CHECK_EQ(contents_of(path("t.json")), text);
  }
}

TEST_CASE_FIXTURE(Shell, "a target names a card that is not here") {
  const std::string dump = "ir-dump softmax input=f32[8,1024] --emit ptx --target ";
  CHECK(has(output(dump + "h100"), ".target sm_90"));
  CHECK(has(output(dump + "h100"), "shfl.sync"));
  CHECK(has(output(dump + "h100"), "ld.global.nc.v"));
  CHECK_FALSE(has(output(dump + "h100,-shuffles"), "shfl.sync"));
  failure(dump + "h100,lanes=4", 2, "unknown-name");
  const std::string own = json("ir-ops devices --backend cpu").at(0).at("target");
  CHECK(output("ir-dump " + product + "--target " + own) == output("ir-dump " + product));
}

TEST_CASE_FIXTURE(Shell, "the commands of the manual's page print what they show") {
  const std::string manual = contents_of(source_path("docs/tuning.md"));
  write("rows.kir", code_blocks(manual, "kir")[0]);
  check_transcripts(manual);
}

}  // namespace
}  // namespace kiln::test
