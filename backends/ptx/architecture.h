#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace kiln::ptx {

/// One generation of NVIDIA's processors.
struct Architecture {
  std::string_view name;
  int ptx_version;             ///< Ten times the oldest that serves it, so that old drivers load the code.
  std::uint64_t shared_bytes;  ///< The most that one block may ask for.
};

/// Its PTX runs on no other.
inline constexpr Architecture with_warpgroups = {"sm_90a", 80, std::uint64_t{227} * 1024};

/// The oldest first.
std::span<const Architecture> all_architectures();
/// 86 for sm_86.
int capability_of(const Architecture& architecture);

/// That of CompileOptions::arch. Throws `usage` for one that is not known.
const Architecture& architecture_named(const std::string& arch);

}  // namespace kiln::ptx
