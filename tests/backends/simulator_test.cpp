// The PTX simulator and the stand-in driver themselves, on hand-written PTX. The values are worked out from
// the PTX ISA.

#include <future>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "backends/ptx/cuda/memory.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

using cuda::Result;
using Words = std::vector<std::uint64_t>;

/// The body finds its thread's index in %r0, and the address of its own u64 in %rd0. What it leaves in %rd1
/// is stored there.
std::string module_with(const std::string& body, int capability) {
  return ".version 7.8\n.target sm_" + std::to_string(capability) + R"(
    .address_size 64
    .extern .shared .align 16 .b8 dynamic[];
    .visible .entry k(.param .u64 out) .maxntid 256 {
      .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<4>, %x<4>; .reg .b64 %rd<4>;
      .shared .align 16 .b8 s[512]; .local .align 8 .b8 own[8];
      mov.u32 %r0, %tid.x; ld.param.u64 %rd0, [out]; mad.wide.u32 %rd0, %r0, 8, %rd0; mov.b64 %rd1, 0;
    )" + body +
         "\nst.global.u64 [%rd0], %rd1; ret; }";
}

struct Card {
  std::size_t card = 0;  ///< 0 is an sm_90, 1 an sm_75 and 2 an sm_80.
  cuda::ContextRef context = (set_up_cuda(), std::make_shared<const cuda::Context>(card, std::nullopt));
  const cuda::Api& api = context->api();
  cuda::Context::Current current{*context};
  cuda::Stream stream = context->stream();
  cuda::ModuleHandle module = nullptr;
  cuda::Function function = nullptr;

  ~Card() {
    if (module != nullptr) context->release([this] { api.cuModuleUnload(module); });
  }

  void load(const std::string& body) {
    api.check(api.cuModuleLoadDataEx(&module, module_with(body, context->card().capability).c_str(), 0,
                                     nullptr, nullptr),
              "load");
    api.check(api.cuModuleGetFunction(&function, module, "k"), "load");
  }

  Result launch(cuda::Address out, unsigned threads, unsigned grid_y = 1, unsigned shared_bytes = 0) const {
    void* argument = &out;
    return api.cuLaunchKernel(function, 1, grid_y, 1, threads, 1, 1, shared_bytes, stream, &argument,
                              nullptr);
  }
};

Words simulate(const std::string& body, unsigned threads = 1, std::size_t which_card = 0) {
  Card card{which_card};
  card.load(body);
  Words words(threads);
  const cuda::DeviceMemory out(card.context, nullptr, threads * sizeof words[0]);
  card.api.check(card.launch(out.address(), threads), "launch");
  out.read(0, std::as_writable_bytes(std::span(words)));
  return words;
}

const std::string widen = "; cvt.u64.u32 %rd1, %r1;";
constexpr std::uint64_t junk = 0xcdcd'cdcd;

void check_failure(const std::string& body, const std::string& words, unsigned threads = 1,
                   std::size_t card = 0) {
  const std::string message = error_of([&] { simulate(body, threads, card); }).message;
  CHECK_MESSAGE(message.find(words) != std::string::npos, body, " gave ", message);
}

TEST_CASE("instructions mean what the ISA says") {
  const std::vector<std::pair<std::string, std::uint32_t>> table = {
      {"shl.b32 %r1, 1, 32", 0},
      {"shr.s32 %r1, -8, 99", 0xffff'ffff},
      {"shr.u32 %r1, -8, 32", 0},
      {"mul.hi.s32 %r1, -2, 3", 0xffff'ffff},
      {"mul.hi.u32 %r1, -2, 3", 2},
      {"mul.hi.s64 %rd1, -1, 1; cvt.u32.u64 %r1, %rd1", 0xffff'ffff},
      {"mul.wide.s16 %r1, 0xffff, 5", 0xffff'fffb},
      {"mad.lo.s32 %r1, 0x40000000, 4, 7", 7},
      {"add.cc.u32 %r1, -1, 2; addc.u32 %r1, %r1, 5", 7},
      {"sub.cc.s64 %rd1, 0, 1; subc.cc.s32 %r1, 0, 0; subc.s32 %r1, 9, 2", 6},
      {"mov.b16 %h1, 0x4000; sub.rn.f32.f16 %r1, %h1, 0f3F800000", 0x3f80'0000},
      {"cvt.rn.f16x2.f32 %r1, 0f3F800000, 0f40000000", 0x3c00'4000},
      {"mov.b64 %rd2, out; ld.param.u8 %r1, [%rd2+1]", 0xff},
      {"rem.s32 %r1, -7, 2", 0xffff'ffff},
      {"div.u32 %r1, 7, 0", junk},
      {"abs.s32 %r1, -5", 5},
      {"min.u32 %r1, -1, 3", 3},
      {"max.s16x2 %r1, 0x0001ffff, 0x80000002", 0x0001'0002},
      {"clz.b32 %r1, 0", 32},
      {"popc.b64 %r1, -1", 64},
      {"brev.b32 %r1, 6", 0x6000'0000},
      {"bfe.s32 %r1, 0xa50, 8, 4", 0xffff'fffa},
      {"bfe.u32 %r1, 0xf0000000, 30, 8", 3},
      {"bfi.b32 %r1, 0xfff, 0x10000001, 4, 8", 0x1000'0ff1},
      {"prmt.b32 %r1, 0x33221180, 0x77665544, 0x7804", 0x77ff'8044},
      {"shf.l.wrap.b32 %r1, 0x80000000, 1, 33", 3},
      {"shf.r.clamp.b32 %r1, 5, 9, 40", 9},
      {"mov.b16 %h1, 0x180; cvt.s32.s8 %r1, %h1", 0xffff'ff80},
      {"mov.b32 {%h1, %h2}, 0x12345678; mov.b32 %r1, {%h2, %h1}", 0x5678'1234},
      {"setp.lt.u32 %p1, 1, -1; selp.b32 %r1, 4, 5, %p1", 4},
      {"setp.lt.s32 %p1, 1, -1; mov.b32 %r1, 4; @!%p1 mov.b32 %r1, 5", 5},
      {"setp.ne.f32 %p1, 0f7FC00000, 0f00000000; selp.b32 %r1, 1, 0, %p1", 0},
      {"setp.ltu.f32 %p1, 0f7FC00000, 0f00000000; selp.b32 %r1, 1, 0, %p1", 1},
      {"min.f32 %r1, 0f7FC00000, 0f3F800000", 0x3f80'0000},
      {"min.NaN.f32 %r1, 0f7FC00000, 0f3F800000", 0x7fff'ffff},
      {"min.f32 %r1, 0f00000000, 0f80000000", 0x8000'0000},
      {"fma.rn.f32 %r1, 0f3F800001, 0f3F800001, 0fBF800002", 0x2880'0000},
      {"mul.rn.f32 %r1, 0f00000003, 0f3F000000", 2},
      {"copysign.f32 %r1, 0f80000000, 0f3F800000", 0xbf80'0000},
      {"cvt.rni.f32.f32 %r1, 0f40200000", 0x4000'0000},
      {"cvt.rzi.s32.f32 %r1, 0f7F800000", 0x7fff'ffff},
      {"cvt.rzi.u32.f32 %r1, 0fC0000000", 0},
      {"cvt.rzi.s32.f32 %r1, 0f7FC00000", 0},
      {"cvt.rzi.s32.f64 %r1, 0d7FF8000000000000", 0x8000'0000},
      {"cvt.rn.f32.u64 %r1, 0x4000004000000001", 0x5e80'0001},
      {"cvt.rn.f16.f32 %h1, 0f3F803000; cvt.u32.u16 %r1, %h1", 0x3c02},
      {"cvt.rn.f16.f32 %h1, 0f477FF000; cvt.u32.u16 %r1, %h1", 0x7c00},
      {"mov.b16 %h1, 0x8001; cvt.f32.f16 %r1, %h1", 0xb380'0000},
      {"st.local.u8 [own+7], 0x80; ld.local.s8 %r1, [own+7]", 0xffff'ff80},
      {"st.shared.v2.b32 [s+8], {1, 2}; cvta.shared.u64 %rd2, s; ld.u32 %r1, [%rd2+12]", 2},
      {"st.global.b32 [%rd0], 1; atom.global.add.f32 _, [%rd0], 0f00000001; ld.global.b32 %r1, [%rd0]", 0},
      {"dp4a.s32.u32 %r1, 0x80ff0201, 0xff020304, 5", 0xffff'808d},
      {"dp4a.u32.s32 %r1, 0x80ff0201, 0xff020304, 5", 397},
      {"cvt.rn.bf16x2.f32 %r1, 0f3F818000, 0f3F808000", 0x3f82'3f80},
      {"cvt.rn.bf16.f32 %h1, 0fBF808001; cvt.f32.bf16 %r1, %h1", 0xbf81'0000},
      {"ex2.approx.f32 %r1, 0fC2FE0000", 0x0040'0000},
      {"ex2.approx.ftz.f32 %r1, 0fC2FE0000", 0},
      {"T: .branchtargets A, B; brx.idx 1, T; A: trap; B: mov.b32 %r1, 6", 6},
  };
  for (const auto& row : table) CHECK_MESSAGE(simulate(row.first + widen)[0] == row.second, row.first);
}

TEST_CASE("a shuffle keeps to its segment, and gets junk from a thread that is not there") {
  const auto from = [](const std::string& operands, std::size_t thread) {
    return simulate("shfl.sync." + operands + widen, 40)[thread];
  };
  CHECK_EQ(from("idx.b32 %r1, %r0, 3, 0x181f, -1", 14), 11);
  CHECK_EQ(from("bfly.b32 %r1, %r0, 5, 31, -1", 33), 36);
  CHECK_EQ(from("down.b32 %r1, %r0, 2, 0x181f, -1", 5), 7);
  CHECK_EQ(from("down.b32 %r1, %r0, 2, 0x181f, -1", 6), 6);
  CHECK_EQ(from("up.b32 %r1, %r0, 2, 0x1800, -1", 10), 8);
  CHECK_EQ(from("up.b32 %r1|%p1, %r0, 2, 0x1800, -1; @!%p1 mov.b32 %r1, 99", 9), 99);
  CHECK_EQ(from("down.b32 %r1, %r0, 1, 31, -1", 39), junk);
  check_failure("shfl.sync.idx.b32 %r1, %r0, 0, 31, 1;", "not in its own member mask", 2);
  check_failure("setp.eq.u32 %p1, %r0, 0; @%p1 shfl.sync.idx.b32 %r1, %r0, 0, 31, 3; bar.sync 0;",
                "never arrives", 2);
}

TEST_CASE("threads that part meet again, and see each other's stores only after a barrier") {
  CHECK_EQ(
      simulate("L: add.u64 %rd1, %rd1, 3; cvt.u32.u64 %r1, %rd1; setp.le.u32 %p1, %r1, %r0; @%p1 bra L;", 7),
      Words{3, 3, 3, 6, 6, 6, 9});
  const auto swap = [](const std::string& between, int distance) {
    return simulate(fmt::format("mov.u32 %r2, s; mad.lo.u32 %r2, %r0, 4, %r2; st.shared.u32 [%r2], %r0; {} "
                                "xor.b32 %r2, %r2, {}; ld.shared.u32 %r1, [%r2]{}",
                                between, 4 * distance, widen),
                    64)[33];
  };
  CHECK_EQ(swap("bar.sync 0;", 32), 1);
  CHECK_EQ(swap("bar.warp.sync -1;", 1), 32);
  CHECK_EQ(swap("bar.warp.sync -1;", 32), junk);
  CHECK_EQ(swap("", 1), junk);
  CHECK_EQ(simulate("ld.shared.u32 %r1, [s]" + widen)[0], junk);
  check_failure("setp.eq.u32 %p1, %r0, 40; @%p1 ret; bar.sync 0;", "have ended while others wait", 64);
  check_failure("setp.lt.u32 %p1, %r0, 32; @%p1 bar.sync 0; @!%p1 bar.sync 0;", "different barriers", 64);
}

/// Every register of A is `a`, every one of B is `b`, and every element of the accumulator is `c`.
std::string product(const std::string& form, std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  const bool is_shallow = form.starts_with("m16n8k8");
  return fmt::format(
      "mov.b32 %x0, {}; mov.b32 %x1, {}; mov.b32 %x2, {}; "
      "mma.sync.aligned.{} {{%r1, %x3, %r2, %r3}}, {{%x0, %x0{}}}, {{%x1{}}}, {{%x2, %x2, %x2, %x2}}{}",
      a, b, c, form, is_shallow ? "" : ", %x0, %x0", is_shallow ? "" : ", %x1", widen);
}

const std::string half_product = "m16n8k16.row.col.f32.f16.f16.f32";

// The layouts are pinned by other compilers' code, in tests/other_compilers.
TEST_CASE("the matrix unit cuts its terms and rounds toward zero, as each architecture does") {
  constexpr std::uint32_t one = 0x3f80'0000;
  const auto sums = [](const std::string& body) {
    return Words{simulate(body, 32, 2)[0], simulate(body, 32, 0)[0]};
  };
  // 16 products of 2^-24 are kept by both, those of 2^-25 only by sm_90, and those of 2^-26 by neither.
  CHECK_EQ(sums(product(half_product, 0x0c00'0c00, 0x0c00'0c00, one)), Words{one + 8, one + 8});
  CHECK_EQ(sums(product(half_product, 0x0c00'0c00, 0x0800'0800, one)), Words{one, one + 4});
  CHECK_EQ(sums(product(half_product, 0x0800'0800, 0x0800'0800, one)), Words{one, one});
  // 8 products of 1.5 * 2^-24 are each cut to 2^-24 by sm_80, and toward zero whatever their sign.
  // Its second step loses nothing if the first has left the sum below 1.
  CHECK_EQ(sums(product(half_product, 0x0e00, 0x0c00, one)), Words{one + 4, one + 6});
  CHECK_EQ(sums(product(half_product, 0x8e00, 0x0c00, one)), Words{one - 4 - 6, one - 12});
  // (2 - 2^-23) + 8 * 2^-24 is rounded down to 2 + 2^-22. On sm_80 the second step then loses its products.
  CHECK_EQ(sums(product(half_product, 0x0c00'0c00, 0x0c00'0c00, 0x3fff'ffff)),
           Words{0x4000'0001, 0x4000'0003});
  // Subnormals count, and an infinity times zero is a NaN.
  CHECK_EQ(sums(product(half_product, 1, 1, 0)), Words{0x2900'0000, 0x2900'0000});
  CHECK_EQ(sums(product(half_product, 0xfc00, 1, one)), Words{0xff80'0000, 0xff80'0000});
  CHECK_EQ(sums(product(half_product, 0x7c00, 0, one)), Words{0x7fff'ffff, 0x7fff'ffff});
  const std::string bfloat_product = "m16n8k16.row.col.f32.bf16.bf16.f32";
  CHECK_EQ(sums(product(bfloat_product, 0x0001, 0x3f80, 1)), Words{0x0008'0001, 0x0008'0001});
  CHECK_EQ(sums(product(bfloat_product, 0x7f00, 0x3f80, 0)), Words{0x7f80'0000, 0x7f80'0000});
  CHECK_EQ(simulate(product("m16n8k8.row.col.f32.f16.f16.f32", 0x4000, 0x3c00, one), 32, 1)[0], 0x4110'0000);
}

TEST_CASE("a product of bytes takes each operand's sign from its type, and wraps unless it saturates") {
  const auto sum = [](const std::string& types, std::uint32_t c) {
    return static_cast<std::int32_t>(simulate(product("m16n8k32.row.col." + types, 0xff, 0xfe, c), 32)[0]);
  };
  CHECK_EQ(sum("s32.s8.s8.s32", 0), 8 * -1 * -2);
  CHECK_EQ(sum("s32.s8.u8.s32", 0), 8 * -1 * 254);
  CHECK_EQ(sum("s32.u8.s8.s32", 0), 8 * 255 * -2);
  CHECK_EQ(sum("s32.u8.u8.s32", 0), 8 * 255 * 254);
  CHECK_EQ(sum("s32.s8.s8.s32", INT32_MAX), INT32_MIN + 15);
  CHECK_EQ(sum("satfinite.s32.s8.s8.s32", INT32_MAX), INT32_MAX);
}

TEST_CASE("a matrix instruction needs a whole warp, a card that has it, and aligned rows that were written") {
  const std::string multiply = product(half_product, 0, 0, 0);
  check_failure(multiply, "all 32 threads", 48);
  check_failure("setp.eq.u32 %p1, %r0, 7; @%p1 bra END;" + multiply + "END:", "all 32 threads", 32);
  check_failure("setp.eq.u32 %p1, %r0, 7; @%p1 bra B;" + multiply + "bra END; B:" + multiply + "END:",
                "never arrives", 32);
  check_failure(multiply, "needs sm_80", 32, 1);

  const auto load = [](const std::string& between, const std::string& offset) {
    return "mov.u32 %r2, s; mad.lo.u32 %r2, %r0, 16, %r2; st.shared.v4.b32 [%r2], {%r0, %r0, %r0, %r0};" +
           between + "ldmatrix.sync.aligned.m8n8.x1.shared::cta.b16 {%r1}, [%r2+" + offset + "]" + widen;
  };
  CHECK_EQ(simulate(load("bar.warp.sync -1;", "16"), 32)[13], 4);
  CHECK_EQ(simulate(load("", "16"), 32)[13], 0xffff'ffff);
  check_failure(load("", "8"), "misaligned", 32);
  check_failure(load("", "16"), "outside every variable", 32, 1);
}

TEST_CASE("an asynchronous copy is seen only after its own group is waited for") {
  const std::string start =
      "st.global.u64 [%rd0], 0x0807060504030201; cp.async.ca.shared.global [s], [%rd0], 8, 5;";
  const auto after = [&](const std::string& steps) {
    return simulate(start + steps + "ld.shared.u64 %rd1, [s];")[0];
  };
  const std::string commit = "cp.async.commit_group;";
  constexpr std::uint64_t copied = 0x05'0403'0201;
  constexpr std::uint64_t spoilt = junk << 32 | junk;
  CHECK_EQ(after("cp.async.wait_all;"), copied);
  CHECK_EQ(after(commit + "cp.async.wait_group 0;"), copied);
  CHECK_EQ(after(commit + commit + "cp.async.wait_group 1;"), copied);
  CHECK_EQ(after(commit + "cp.async.wait_group 1;"), spoilt);
  CHECK_EQ(after("cp.async.wait_group 0;"), spoilt);
  CHECK_EQ(after(commit + "bar.sync 0;"), spoilt);
  CHECK_EQ(after("st.global.u64 [%rd0], 9; cp.async.wait_all;"), 9);
  CHECK_EQ(
      simulate(
          "cp.async.cg.shared.global [s], [%rd0+1000], 16, 0; cp.async.wait_all; ld.shared.u64 %rd1, [s+8];")
          [0],
      0);

  const auto from_thread_0 = [&](const std::string& steps) {
    return simulate(
        "setp.ne.u32 %p1, %r0, 0; @%p1 bra REST;" + start + "REST:" + steps + "ld.shared.u64 %rd1, [s];",
        2)[1];
  };
  CHECK_EQ(from_thread_0("cp.async.wait_all; bar.sync 0;"), copied);
  CHECK_EQ(from_thread_0("bar.sync 0; cp.async.wait_all;"), spoilt);

  check_failure(start + "st.shared.u8 [s+7], 0;", "overwritten before");
  check_failure(start + start, "overwritten before");
  check_failure("cp.async.ca.shared.global [s+4], [%rd0], 8;", "misaligned");
  check_failure("cp.async.ca.shared.global [s], [%rd0+4], 8, 4;", "misaligned");
  check_failure("cp.async.cg.shared.global [s], [%rd0], 16;", "outside every allocation");
  check_failure("cp.async.ca.shared.global [s], [%rd0], 4, 5;", "larger than the copy");
  check_failure("cp.async.cg.shared.global [s], [%rd0], 8;", "cannot have that size");
  check_failure(start, "needs sm_80", 1, 1);
}

TEST_CASE("an access is aligned, and inside its own allocation or variable") {
  for (const char* access :
       {"ld.global.u8 %r1, [%rd0+8];", "st.global.u8 [%rd0+-1], 0;", "st.shared.u8 [s+512], 0;",
        "ld.local.u32 %r1, [own+8];", "ld.shared.u8 %r1, [dynamic];",
        "ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%rd0];"}) {
    check_failure(access, "CUDA_ERROR_ILLEGAL_ADDRESS");
  }
  for (const char* access : {"ld.global.u32 %r1, [%rd0+2];", "st.shared.v2.b32 [s+4], {0, 0};"})
    check_failure(access, "CUDA_ERROR_MISALIGNED_ADDRESS");
}

TEST_CASE("what is unknown or inexact is refused, with its line") {
  for (const char* line :
       {"tanh.approx.f32 %r1, %r1;", "add.f32 %r1, %r1, %r1;", "add.rz.f32 %r1, %r1, %r1;",
        "mul.rn.ftz.f32 %r1, %r1, %r1;", "div.full.f32 %r1, %r1, %r1;", "add.sat.s32 %r1, %r1, 1;",
        "add.s32 %r1, %r1;", "add.s32 %r1, %rd1, 1;", "add.s32 %r4, %r1, 1;", "mul.s32 %r1, %r1, 1;",
        "add.rn.f32 %r1, %r1, 1;", "cvt.f32.f64 %r1, %rd1;", "ld.global.lu.u32 %r1, [%rd0];",
        "atom.cta.global.add.u32 %r1, [%rd0], 1;", "bar.sync 1;", "mov.u32 %r1, %clock;", "popcount;"}) {
    check_failure(std::string("\n") + line, "line 10: ");
  }
  check_failure("bra NOWHERE;", "no label");
}

TEST_CASE_FIXTURE(Card, "the stand-in holds a launch to the limits") {
  load("");
  const cuda::DeviceMemory out(context, nullptr, 8);
  CHECK_EQ(launch(out.address(), 1, 65536), Result::invalid_value);
  CHECK_EQ(launch(out.address(), 1, 0), Result::invalid_value);
  CHECK_EQ(launch(out.address(), 257), Result::invalid_value);
  CHECK_EQ(launch(out.address(), 1, 1, 50000), Result::invalid_value);
  CHECK_EQ(api.cuFuncSetAttribute(function, cuda::function_max_dynamic_shared_bytes, 300000),
           Result::invalid_value);
  CHECK_EQ(api.cuFuncSetAttribute(function, cuda::function_max_dynamic_shared_bytes, 50000), Result::success);
  CHECK_EQ(launch(out.address(), 1, 1, 50000), Result::success);
}

TEST_CASE_FIXTURE(Card,
                  "the stand-in needs a current context, and runs a stream in order when it is waited for") {
  cuda::Address address = 0;
  const Result elsewhere = std::async(std::launch::async, api.cuMemAlloc_v2, &address, 8).get();
  CHECK_EQ(static_cast<int>(elsewhere), 201);
  CHECK_EQ(api.cuMemAlloc_v2(&address, 0), Result::invalid_value);
  REQUIRE_EQ(api.cuMemAlloc_v2(&address, 8), Result::success);
  CHECK_EQ(api.cuMemsetD32Async(address, 0, 3, stream), Result::invalid_value);
  CHECK_EQ(api.cuMemsetD32Async(address + 2, 0, 1, stream), Result::invalid_value);
  std::uint64_t word = 0;
  api.cuMemsetD16Async(address, 7, 2, stream);
  api.cuMemcpyDtoHAsync_v2(&word, address, 8, stream);
  CHECK_EQ(word, 0);
  context->finish();
  CHECK_EQ(word, junk << 32 | 0x0007'0007);

  api.cuMemsetD8Async(address, 0, 1, stream);
  api.cuMemFree_v2(address);
  CHECK_EQ(api.cuStreamSynchronize(stream), Result::illegal_address);
  CHECK_EQ(api.cuMemAlloc_v2(&address, 8), Result::illegal_address);
}

}  // namespace
}  // namespace kiln::test
