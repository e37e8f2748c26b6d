#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace kiln {

/// What a machine has, for an op to choose its tiling by. Any tiling gives right results on any device that
/// has room for its workgroups.
class Target {
 public:
  enum class Kind : std::uint8_t { cpu, vulkan, cuda };

  enum class Feature : std::uint8_t {
    simt,            ///< Invocations are threads of a GPU. Otherwise a workgroup is one thread's SIMD lanes.
    shuffles,        ///< A subgroup exchanges values without shared memory.
    wide_accesses,   ///< An invocation's accesses to neighbouring elements are made as one.
    int64,           ///< It has 64-bit integers.
    scalef,          ///< One instruction multiplies by a power of two, as AVX-512's `vscalef` does.
    driver_unrolls,  ///< Its driver unrolls loops as suits the device.
    matrix_units,    ///< It has matrix units that the workgroup's matrix product can use.
    partial_subgroups,  ///< Shuffles also work in a workgroup that is not made of whole subgroups.
    integer_dot,        ///< A GPU has instructions for `dot4_i8` and its kin.
    /// Asked for, with "+invariant": each op adds in one order, so that its results have the same bits on
    /// every target and for any batch.
    invariant,
    /// Four warps multiply together, straight from shared memory. Code that does so runs on sm_90 alone.
    warpgroups,
  };

  /// The processor that this process runs on.
  static Target cpu();
  /// A typical processor with `registers` vector registers (8 to 64) of `lanes` f32 values each (4, 8 or 16).
  static Target cpu(int lanes, int registers);
  /// What every Vulkan device has.
  static Target vulkan();
  /// What every CUDA card since sm_80 has.
  static Target cuda();
  /// Parses "cpu", "vulkan", "cuda" or a card such as "h100", and then any changes to it, as in
  /// "cuda,sm=89,cores=58,-shuffles".
  static Target named(std::string_view text);
  /// Text that `named` turns into an equal target on any machine.
  std::string to_string() const;
  bool operator==(const Target&) const = default;

  Kind kind() const { return kind_; }
  /// "cpu", "vulkan" or "cuda".
  std::string_view name() const;
  bool is_cpu() const { return kind_ == Kind::cpu; }
  bool has(Feature feature) const { return (features_ >> static_cast<unsigned>(feature) & 1U) != 0; }

  int vector_lanes() const { return numbers_[0]; }
  int vector_registers() const { return numbers_[1]; }
  /// A CPU core's second-level cache; 0 for a GPU.
  int l2_bytes() const { return numbers_[2]; }
  /// 90 for sm_90; 0 but for CUDA.
  int compute_capability() const { return numbers_[3]; }
  /// The invocations that run in step: a warp, or a vector's lanes.
  int subgroup_size() const { return is_cpu() ? vector_lanes() : numbers_[4]; }
  /// These two are limits on one workgroup.
  int max_invocations() const { return numbers_[5]; }
  int max_shared_bytes() const { return numbers_[6]; }
  /// A CPU's cores, or a GPU's multiprocessors.
  int cores() const { return numbers_[7]; }
  /// What a dimension that is known only at launch is tiled for.
  int assumed_size() const { return numbers_[8]; }

 private:
  explicit Target(Kind kind);
  void change(std::string_view item);

  Kind kind_;
  std::uint32_t features_ = 0;
  std::array<int, 9> numbers_ = {};
};

}  // namespace kiln
