// The exported files themselves, as ir-dump writes them.

#include <fmt/core.h>
#include <kiln/builder.h>
#include <kiln/export.h>

#include "tests/export/exported.h"
#include "tests/support/checks.h"

namespace kiln::test {
namespace {

const std::string lookup = "'" + source_path("tests/export/lookup.kir") + "'";
const std::string picky =
    " -pedantic -Wall -Wextra -Wconversion -Wsign-conversion -Wshadow -Wcast-qual -Wundef -Werror "
    "-fsyntax-only ";

void check_compiles(const Shell& shell, const std::string& file) {
  shell.output("'" KILN_CC "' -x c -std=c99 -Wstrict-prototypes" + picky + file);
  shell.output("'" KILN_CXX "' -x c++ -std=c++11 -Wold-style-cast" + picky + file);
  shell.output("'" KILN_CXX "' -x c++ -std=gnu++20" + picky + file);
}

TEST_CASE_FIXTURE(Shell, "each back end gives three files, whose bytes depend on nothing but the input") {
  output("mkdir elsewhere && cp " + lookup + " elsewhere");
  for (const std::string backend : {"cpu", "vulkan", "cuda"}) {
    output(
        fmt::format("ir-dump {0} --export {1} -o {1}/ && MALLOC_PERTURB_=77 ir-dump elsewhere/lookup.kir "
                    "--export {1} -o again"
                    " && diff -r {1} again && rm -r again",
                    lookup, backend));
    check_compiles(*this, backend + "/lookup.h");
    const Json manifest = Json::parse(contents_of(path(backend + "/lookup.json")));
    CHECK_EQ(manifest.at("format_version").get<int>(), 1);
    CHECK_EQ(manifest.at("backend").get<std::string>(), backend);
    CHECK_EQ(manifest.at("kernels").size(), 4);  // `first` and `second` are one.
  }
  CHECK_EQ(output("ls cpu cuda vulkan | xargs"),
           "cpu: lookup.h lookup.json lookup.o cuda: lookup.h lookup.json lookup.ptx "
           "vulkan: lookup.h lookup.json lookup.spv\n");
}

TEST_CASE_FIXTURE(Shell, "the object defines only its own names, and needs only the C library") {
  for (const std::string processor : {"x86-64", "x86-64-v4", "cortex-a72"}) {
    output(fmt::format("ir-dump {} --export cpu --cpu {} --name kiln_lookup -o .", lookup, processor));
    CHECK_EQ(output("nm -g --defined-only -j kiln_lookup.o | xargs"),
             "kiln_lookup_kernel0 kiln_lookup_kernel1 kiln_lookup_kernel2 kiln_lookup_kernel3 "
             "kiln_lookup_processor kiln_lookup_run kiln_lookup_work\n");
    CHECK_EQ(run("nm -u -j kiln_lookup.o | grep -vE '^(mem(set|cpy|move)|getauxval)$'").out, "");
    CHECK(has(contents_of(path("kiln_lookup.h")), "(" + processor + ")"));
  }
}

TEST_CASE_FIXTURE(Shell, "fixed params leave the struct, and one that can never run is refused") {
  output("ir-dump " + lookup + " table=f32[rows,32] gain=2 --unchecked --export cuda --arch sm_90 -o .");
  CHECK(has(contents_of(path("lookup.h")), "{\n  uint32_t rows;\n  uint32_t length;\n} lookup_params;"));
  CHECK_FALSE(has(contents_of(path("lookup.h")), "out-of-bounds"));
  const Json manifest = Json::parse(contents_of(path("lookup.json")));
  CHECK_EQ(manifest.at("fixed").dump(),
           R"({"gain":{"bits":"0x40000000","text":"2.0"},"width":{"bits":"0x20","text":"32"}})");
  CHECK(has(contents_of(path("lookup.ptx")), ".target sm_90"));
  CHECK_EQ(failure("ir-dump " + lookup + " width=0 --export cpu -o .", 2, "requirement-failed")
               .at("line")
               .get<int>(),
           7);
}

TEST_CASE_FIXTURE(Shell, "names that C or C++ has taken are changed, and text stays text") {
  const std::string text =
      "*/ \"quoted\" \\ %s ?\?/ {} NAME \xc3\xa9\x01"
      "7\n#error";
  Builder b("int");
  Expr sum = b.param("class_", u32);
  for (const char* name :
       {"class", "uint32_t", "errno", "linux", "NULL", "INT8_MAX", "__LINE__", "_Bool", "params", "v0", "N"})
    sum = sum + b.param(name, u32);
  b.require(sum > 0, text);
  b.require(sum > 1, std::string(5000, '"'));
  const auto input = b.read("float", f32, {1});
  const auto output_buffer = b.write("plan", f32, {1});
  b.kernel("main", {.workgroup = {1}, .groups = {1}}, [&](Kernel&) { output_buffer(0) = input(sum); });
  const Program program = b.finish();
  export_program(program, "cpu", path());
  export_program(program, "vulkan", path(), {"int_BUFFERS"});
  export_program(program, "cuda", path(), {"int_plan"});
  write("main.c", R"(#include <errno.h>
#include <stdio.h>
#include "int.h"
#include "int.h"
#include "int_BUFFERS.h"
#include "int_plan.h"
int main(void) {
  int_params p = int_defaults();
  int_plan plan;
  int_buffers buffers;
  buffers.float_ = buffers.plan = NULL;
  p.class_ = p.class_2 = p.uint32_t_ = p.errno_ = p.linux_ = p.NULL_ = p.INT8_MAX_ = p.m__LINE__ = p.m_Bool = p.N = 0;
  uint32_t status = 0;
  int_prepare(&p, &plan);
  int_run(&plan, &buffers, NULL, &status);
  return puts(int_message(status)) < 0 || int_BUFFER_plan != 1;
})");
  check_compiles(*this, "main.c");
  const Json manifest = Json::parse(contents_of(path("int.json")));
  const auto& messages = manifest.at("messages");
  const auto found =
      std::ranges::find_if(messages, [&](const Json& each) { return each.at("message") == text; });
  REQUIRE(found != messages.end());
  const std::string printed = output(strict_c + " main.c int.o -o main && ./main");
  CHECK_EQ(printed, found->at("report").get<std::string>() + "\n");
  CHECK(has(printed, "*/ \"quoted\" \\ %s ?\?/ {} NAME \xc3\xa9\\x017\n#error"));
}

TEST_CASE_FIXTURE(Shell, "a name that the C library has made a macro gets a `_` only where it is one") {
  write("p.kir",
        "program p { param L_tmpnam: u32; param si_pid: u32; buffer P_tmpdir: write u32[L_tmpnam + si_pid] = "
        "0 }");
  output("ir-dump p.kir --export cpu -o .");
  write("bare.c",
        "#include \"p.h\"\nint main(void) { p_params p = p_defaults(); return (int)p.L_tmpnam; }\n");
  write("after.c", R"(#define _XOPEN_SOURCE 700
#include <signal.h>
#include <stdio.h>
#include "p.h"
int main(void) { p_params p = p_defaults(); return (int)(p.L_tmpnam_ + p.si_pid_) + L_tmpnam; }
)");
  for (const char* file : {"bare.c", "after.c"}) output(strict_c + " -fsyntax-only " + file);
  CHECK(has(failure("ir-dump p.kir --export cpu --name kiln_export -o .", 2, "invalid-argument")["fix"],
            "--name"));
}

TEST_CASE_FIXTURE(Shell, "PTX says which newer cards lack its shared memory") {
  for (const int words : {30'000, 12'000}) {
    write("p.kir", fmt::format(R"(program p {{ buffer out: write u32[1]
      kernel k workgroup(1) groups(1) {{ shared t: u32[{}]; t[9] = 1; out[0] = t[9] }} }})",
                               words));
    output("ir-dump p.kir --export cuda --arch sm_80 -o .");
    CHECK_EQ(matches(contents_of(path("p.h")), "...120000 bytes of shared memory...sm_86...sm_120..."),
             words == 30'000);
  }
}

TEST_CASE_FIXTURE(Shell, "two different exports of one name do not hide each other") {
  output("ir-dump " + lookup + " --export cuda -o a && ir-dump " + lookup + " gain=1 --export cuda -o b");
  write("both.c", "#include \"a/lookup.h\"\n#include \"b/lookup.h\"\n");
  CHECK(has(run(strict_c + " -c both.c").err, "redefinition"));
}

TEST_CASE_FIXTURE(Shell, "bad usage gets a fix, and a failure leaves nothing behind") {
  const std::string dump = "ir-dump " + lookup;
  for (const char* rest : {"--export cpu", "--export cpu -o -", "--export metal -o new",
                           "--export cpu --emit asm -o new", "--export cpu --cpu pentium9 -o new",
                           "--export cpu --arch sm_90 -o new", "--export cuda --cpu haswell -o new",
                           "--export cuda --arch haswell -o new", "--export vulkan --arch sm_90 -o new",
                           "--export cpu --cpu haswell --arch haswell -o new", "--name lookup"})
    failure(dump + " " + rest, 2, "usage");
  for (const char* name : {"../up", "7up", "'a b'"})
    failure(dump + " --export cuda -o new --name " + name, 2, "invalid-argument");
  CHECK_EQ(error_of([&] { export_program(lookup_program(), "metal", path()); }).code,
           ErrorCode::unknown_name);
  CHECK_EQ(error_of([&] { export_program(lookup_program(), "cuda", ""); }).code, ErrorCode::invalid_argument);
  CHECK_EQ(error_of([&] {
             export_program(lookup_program(), "cuda", path(), {.compile = {{{"height", 1}}}});
           }).code,
           ErrorCode::unknown_name);
  CHECK_EQ(listing(), "");

  failure("trap '' XFSZ; ulimit -f 4; " + dump + " --export cuda -o new/deep", 2, "io");
  CHECK_EQ(listing(), "");
  output("mkdir -p old/lookup.h && echo kept > old/lookup.ptx");
  failure(dump + " --export cuda -o old", 2, "io");
  failure(dump + " --export cuda -o old/lookup.ptx", 2, "io");
  CHECK_EQ(output("ls -A old | xargs; cat old/lookup.ptx"), "lookup.h lookup.ptx\nkept\n");
}

TEST_CASE_FIXTURE(
    Shell, "the manual's listings are of files that are tested, and its commands print what it shows") {
  const std::string manual = contents_of(source_path("docs/shipping.md"));
  const std::string sources =
      output("set +f; cd '" + source_path("") + "'; cat docs/examples/shipping/* tests/export/*.c");
  for (const char* language : {"kir", "c", "cpp", "cmake"}) {
    for (const std::string& block : code_blocks(manual, language)) CHECK_MESSAGE(has(sources, block), block);
  }
  output("cp -r '" + source_path("docs/examples/shipping") +
         "/.' . && ln -s '" KILN_EXPORT_GRAPH "' export_graph");
  check_transcripts(manual);
}

}  // namespace
}  // namespace kiln::test
