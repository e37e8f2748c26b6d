#pragma once

// The bundle's compiled code. It is made before the device is known, so each case holds several variants.

#include <array>
#include <filesystem>
#include <string>
#include <string_view>

#include <kiln/device.h>

#include "backends/spirv/shader.h"

namespace kiln::bundle {

/// Oldest first. A card runs the newest that it can.
inline constexpr std::array<std::string_view, 3> ptx_variants = {"sm_75", "sm_80", "sm_90"};

/// What `to_spirv` gives for a device that is not known; and that with every way around lavapipe's mistakes.
inline constexpr std::array<std::string_view, 2> spirv_variants = {"portable", "lavapipe"};
spirv::Profile profile_of(std::string_view variant);

void write_ptx(const std::filesystem::path& folder, std::string_view variant, const std::string& text);
void write_spirv(const std::filesystem::path& folder, std::string_view variant, const spirv::Shader& shader);

/// The library's own device, except that it takes code from a case's folder in place of compiling.
class PackedDevice {
 public:
  /// `index` is a position in `Device::list`.
  PackedDevice(const std::string& backend, std::size_t index);
  PackedDevice(const PackedDevice&) = delete;
  PackedDevice& operator=(const PackedDevice&) = delete;

  const Device& device() const { return device_; }
  const std::string& variant() const { return variant_; }
  /// Throws `unsupported` if the case has no code for this device.
  Executable load(const std::filesystem::path& folder, const Program& program, CompileOptions options);

 private:
  Device open_cuda(std::size_t index);
  Device open_vulkan(std::size_t index);
  std::string read_code(std::string_view extension) const;

  std::string variant_;
  std::filesystem::path folder_;
  Device device_;
};

}  // namespace kiln::bundle
