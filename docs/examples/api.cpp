// The examples of docs/api.md, in its order. It leaves two files in the current folder.

#include <cstdio>
#include <future>
#include <vector>

#include <kiln/kiln.h>

void show(const char* name, const kiln::Tensor& tensor) {
  std::printf("%s:", name);
  for (float value : tensor.to_vector<float>()) std::printf(" %g", value);
  std::printf("\n");
}

int main() try {
  kiln::Builder b("saxpy");
  auto n = b.param("n", kiln::u32);
  auto a = b.param("a", kiln::f32, 2);
  auto x = b.read("x", kiln::f32, {n});
  auto y = b.read_write("y", kiln::f32, {n});
  b.kernel("main", {.workgroup = {64}, .groups = {ceil_div(n, 64)}}, [&](kiln::Kernel& k) {
    auto i = k.global_id.x;
    k.if_(i < n, [&] { y(i) = fma(a, x(i), y(i)); });
  });
  const kiln::Program saxpy = b.finish();

  const kiln::Tensor xs = kiln::Tensor::of<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  std::vector<float> mine = {10, 20, 30, 40, 50, 60};
  const kiln::Tensor ys = kiln::Tensor::borrow(mine.data(), kiln::f32, {2, 3});
  ys.data<float>()[0] = 0;
  show("columns", xs.transpose(0, 1).slice(0, 1, 3));

  kiln::write_safetensors("inputs.safetensors", {{"x", xs}, {"y", ys}});
  const kiln::TensorMap inputs = kiln::read_safetensors("inputs.safetensors");
  kiln::write_npy("x.npy", inputs["x"]);

  const kiln::TensorMap expected = kiln::evaluate(saxpy, inputs, {.trap_nan = true});
  const kiln::TensorMap other = kiln::evaluate(saxpy, {{"a", 2.5}, {"x", xs}, {"y", ys}});
  if (const auto difference = kiln::compare(other, expected, {.rtol = 0.1})) {
    std::puts(difference->message.c_str());
  }

  const kiln::Device device = kiln::Device::open(kiln::Device::list("vulkan").empty() ? "cpu" : "vulkan");
  const kiln::Executable compiled = device.compile(saxpy, {.fixed = {{"a", 3}}});
  show("once", compiled.run(inputs)["y"]);

  const kiln::Tensor total = device.zeros(kiln::f32, {6});
  const kiln::Launch launch = compiled.bind({{"x", device.upload(xs)}, {"y", total}});
  for (int step = 0; step < 10; ++step) launch.start();
  launch.wait();
  show("ten times", total);

  const std::vector<float> table = {1, 2, 3, 4, 5, 6};
  show("odd", kiln::Tensor::borrow({table.data(), sizeof(float) * table.size()}, kiln::f32, {3}, {2}));

  try {
    kiln::evaluate(saxpy, {{"x", xs}, {"y", ys.cast(kiln::f16)}});
  } catch (const kiln::Error& error) {
    if (error.code() != kiln::ErrorCode::type_mismatch) throw;
    std::puts(error.diagnostic().message.c_str());
  }

  auto elsewhere = std::async(std::launch::async, [&] { return device.compile(saxpy).run(inputs); });
  show("here", compiled.run(inputs)["y"]);
  show("elsewhere", elsewhere.get()["y"]);
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
