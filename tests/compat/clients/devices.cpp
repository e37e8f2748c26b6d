// Compiling and launching, and the code for a GPU.

#include <kiln/kiln.h>

#include "expect.h"

using kiln::Tensor;

int main() {
  const kiln::Program program = kiln::parse(R"(program axpy {
    type F = f64
    param n: u32; param a: F
    buffer x: read F[n]; buffer y: read_write F[n]
    kernel main workgroup(4) groups(ceil_div(n, 4)) {
      assert a != 0, "a must not be 0"
      if global_id.x < n { y[global_id.x] += a * x[global_id.x] }
    }
  })",
                                            {.file_name = "axpy.kir", .overrides = {{"F", "f32"}}});
  const Tensor x = Tensor::of<float>({1, 2, 3});

  for (const char* backend : {"cpu", "vulkan"}) {
    const kiln::Device device = kiln::Device::open(backend, {.threads = 2});
    expect(device.name() == backend && device.target().name() == backend);
    expect(!kiln::Device::list(backend).empty());
    const kiln::Executable axpy = device.compile(program, {.fixed = {{"n", 3}}});
    expect(holds<float>(axpy.run({{"a", 2.0f}, {"x", x}, {"y", x.to_host()}})["y"], {3, 6, 9}));

    const Tensor y = device.zeros(kiln::f32, {3});
    const kiln::Launch launch = axpy.bind({{"a", 0.5f}, {"x", device.upload(x)}, {"y", y}});
    launch.start();
    launch.start();
    launch.wait();
    expect(holds<float>(y.to_host(), {1, 2, 3}));
    y.copy_from(Tensor::of<float>({10, 10, 10}));
    expect(launch.time_ms() >= 0 && holds<float>(launch.outputs()["y"], {10.5, 11, 11.5}));

    const kiln::Diagnostic fault = thrown_by([&] { axpy.run({{"a", 0.0f}, {"x", x}, {"y", x.to_host()}}); });
    expect(fault.code == kiln::ErrorCode::assertion && fault.location.line == 6);
  }

  expect(kiln::to_spirv(program)[0] == 0x07230203);
  expect(kiln::to_ptx(program, {.arch = "sm_90"}).find(".target sm_90") != std::string::npos);
}
