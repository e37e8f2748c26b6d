#pragma once

#include <string>
#include <vector>

#include <kiln/attributes.h>

namespace kiln::bundle {

/// A benchmark of the GPU bundle.
struct Workload {
  struct Input {
    std::string name;
    std::string type;  ///< Such as "f32[16,512]".
    double low = -1;
    double high = 1;
  };

  std::string op;
  std::vector<Input> inputs;
  Attributes attributes = {};
};

/// The first is small, and shows the cost of a launch. None is too large for lavapipe's 128 MiB buffers, or
/// for the simulator to finish.
inline std::vector<Workload> workloads() {
  const auto same = [](const std::string& type, std::initializer_list<const char*> names) {
    std::vector<Workload::Input> inputs;
    for (const char* name : names) inputs.push_back({name, type});
    return inputs;
  };
  return {
      {"add", same("f32[4096]", {"lhs", "rhs"})},
      {"add", same("f32[16777216]", {"lhs", "rhs"})},
      {"ln_scale_backward", same("f32[16777216]", {"input", "scale", "grad_out"})},
      {"smooth_l1", same("f32[16777216]", {"prediction", "target"})},
      {"mul_backward", {{"lhs", "f32[64,512,512]"}, {"rhs", "f32[512,1]"}, {"grad_out", "f32[64,512,512]"}}},
      {"sum", same("f32[4096,4096]", {"input"})},
      {"softmax", same("f32[4096,4096]", {"input"})},
      {"layer_norm", {{"input", "f32[4096,4096]"}, {"weight", "f32[4096]"}, {"bias", "f32[4096]"}}},
      {"matmul", {{"lhs", "f32[2048,512]"}, {"rhs", "f32[512,2048]"}}},
      {"conv2d", {{"input", "f32[8,64,56,56]"}, {"weight", "f32[64,64,3,3]"}}, {{"padding", 1}}},
      {"conv2d_backward",
       {{"input", "f32[8,64,56,56]"}, {"weight", "f32[64,64,3,3]"}, {"grad_out", "f32[8,64,56,56]"}},
       {{"padding", 1}}},
      {"attention", same("f32[1,12,1024,64]", {"q", "k", "v"}), {{"causal", true}}},
      {"gated_delta",
       {{"q", "f32[16,1024,128]", -0.15, 0.15},
        {"k", "f32[16,1024,128]", -0.15, 0.15},
        {"v", "f32[16,1024,128]"},
        {"beta", "f32[16,1024]", 0, 1},
        {"log_decay", "f32[16,1024]", -0.2, 0},
        {"initial", "f32[16,128,128]"}}},
  };
}

}  // namespace kiln::bundle
