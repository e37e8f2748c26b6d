// An engine with an fmt and a oneTBB of its own, both newer than those that kiln was built beside.

#include <fmt/format.h>
#include <kiln/kiln.h>
#include <tbb/parallel_for.h>

static_assert(FMT_VERSION >= 110000 && TBB_VERSION_MAJOR >= 2022);

int main() {
  const kiln::Program program = kiln::parse(
      "program p { param a: f32; buffer out: write f32[99999]\n"
      "kernel k workgroup(1) groups(99999) { out[group_id.x] = a * 0.5 } }");
  std::vector<float> halves(4);
  tbb::parallel_for(0, 4, [&](int i) {
#ifdef WITH_BACKENDS
    const kiln::TensorMap results = kiln::Device::open("cpu").compile(program).run({{"a", i}});
#else
    const kiln::TensorMap results = kiln::evaluate(program, {{"a", i}});
#endif
    halves[i] = results["out"].to_vector<float>().back();
  });
  try {
    kiln::evaluate(program, {{"b", 1}});
  } catch (const kiln::Error& error) {
    fmt::print("{} {}: {}\n", halves[1], halves[3], error.diagnostic().message);
  }
}
