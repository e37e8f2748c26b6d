#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <kiln/registry.h>

#include "tests/support/builtin_ops.h"

namespace kiln::test {

struct Workload {
  std::string op;
  std::map<std::string, std::string> inputs;  ///< Their shapes.
  Attributes attributes = {};
  std::vector<std::string_view> instructions = {};  ///< That its PTX in f32 should have.

  OpProgram built_for(const Target& target, DType type = f32) const {
    OpInputs specs;
    for (const auto& [name, dims] : inputs)
      specs.emplace(name, TensorSpec::parse(fmt::format("{}[{}]", name_of(type), dims)));
    return {registry().at(op), specs, attributes, {.target = target}};
  }
};

inline constexpr std::string_view wide_load = "ld.global.nc.v4.b32";
inline constexpr std::string_view wide_store = "st.global.v4.b32";
inline constexpr std::string_view wide_shared = "ld.shared.v4.b32";
inline constexpr std::string_view shuffle = "shfl.sync";

/// The ten of docs/performance.md.
inline std::vector<Workload> headline_workloads() {
  const std::string flat = "4194304";
  const std::string heads = "1,12,1024,64";
  const std::string tokens = "16,1024,128";
  return {
      {"ln_scale_backward",
       {{"input", flat}, {"scale", flat}, {"grad_out", flat}},
       {},
       {wide_load, wide_store}},
      {"smooth_l1", {{"prediction", flat}, {"target", flat}}, {}, {wide_load, shuffle}},
      {"mul_backward",
       {{"lhs", "16,512,512"}, {"rhs", "512,1"}, {"grad_out", "16,512,512"}},
       {},
       {wide_load, wide_store, shuffle}},
      {"conv2d_backward",
       {{"input", "1,16,64,48"}, {"weight", "48,16,3,3"}, {"grad_out", "1,48,64,48"}},
       {{"padding", 1}},
       {wide_load, shuffle}},
      {"conv2d_backward",
       {{"input", "8,64,56,56"}, {"weight", "64,64,3,3"}, {"grad_out", "8,64,56,56"}},
       {{"padding", 1}},
       {wide_load, wide_store, wide_shared, shuffle}},
      {"gated_delta",
       {{"q", tokens},
        {"k", tokens},
        {"v", tokens},
        {"beta", "16,1024"},
        {"log_decay", "16,1024"},
        {"initial", "16,128,128"}},
       {},
       {wide_load, wide_shared, shuffle}},
      {"softmax", {{"input", "4096,1024"}}, {}, {wide_load, wide_store, shuffle}},
      {"layer_norm",
       {{"input", "4096,1024"}, {"weight", "1024"}, {"bias", "1024"}},
       {},
       {wide_load, wide_store, shuffle}},
      {"attention",
       {{"q", heads}, {"k", heads}, {"v", heads}},
       {{"causal", true}},
       {wide_load, wide_shared, shuffle}},
      {"matmul", {{"lhs", "1024,1024"}, {"rhs", "1024,1024"}}, {}, {wide_load, wide_store, wide_shared}},
  };
}

}  // namespace kiln::test
