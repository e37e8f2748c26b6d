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
std::string module_with(const std::string& body) {
  return R"(.version 7.8
    .target sm_90
    .address_size 64
    .extern .shared .align 16 .b8 dynamic[];
    .visible .entry k(.param .u64 out) .maxntid 256 {
      .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<4>; .reg .b64 %rd<4>;
      .shared .align 16 .b8 s[256]; .local .align 8 .b8 own[8];
      mov.u32 %r0, %tid.x; ld.param.u64 %rd0, [out]; mad.wide.u32 %rd0, %r0, 8, %rd0; mov.b64 %rd1, 0;
    )" + body +
         "\nst.global.u64 [%rd0], %rd1; ret; }";
}

struct Card {
  cuda::ContextRef context = (set_up_cuda(), std::make_shared<const cuda::Context>(0, std::nullopt));
  const cuda::Api& api = context->api();
  cuda::Context::Current current{*context};
  cuda::Stream stream = context->stream();
  cuda::ModuleHandle module = nullptr;
  cuda::Function function = nullptr;

  ~Card() {
    if (module != nullptr) context->release([this] { api.cuModuleUnload(module); });
  }

  void load(const std::string& body) {
    api.check(api.cuModuleLoadDataEx(&module, module_with(body).c_str(), 0, nullptr, nullptr), "load");
    api.check(api.cuModuleGetFunction(&function, module, "k"), "load");
  }

  Result launch(cuda::Address out, unsigned threads, unsigned grid_y = 1, unsigned shared_bytes = 0) const {
    void* argument = &out;
    return api.cuLaunchKernel(function, 1, grid_y, 1, threads, 1, 1, shared_bytes, stream, &argument,
                              nullptr);
  }
};

Words simulate(const std::string& body, unsigned threads = 1) {
  Card card;
  card.load(body);
  Words words(threads);
  const cuda::DeviceMemory out(card.context, nullptr, threads * sizeof words[0]);
  card.api.check(card.launch(out.address(), threads), "launch");
  out.read(0, std::as_writable_bytes(std::span(words)));
  return words;
}

const std::string widen = "; cvt.u64.u32 %rd1, %r1;";
constexpr std::uint64_t junk = 0xcdcd'cdcd;

void check_failure(const std::string& body, const std::string& words, unsigned threads = 1) {
  const std::string message = error_of([&] { simulate(body, threads); }).message;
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

TEST_CASE("an access is aligned, and inside its own allocation or variable") {
  for (const char* access :
       {"ld.global.u8 %r1, [%rd0+8];", "st.global.u8 [%rd0+-1], 0;", "st.shared.u8 [s+256], 0;",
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
