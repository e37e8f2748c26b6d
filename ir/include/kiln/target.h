#pragma once

#include <cstdint>
#include <string_view>

namespace kiln {

/// The kind of machine that an op chooses its tiling for. Any tiling runs, correctly, on any device.
class Target {
 public:
  enum class Kind : std::uint8_t { cpu, vulkan, cuda };

  /// The processor that this process runs on.
  static Target cpu();
  /// A processor with `registers` vector registers (8 to 64) of `lanes` f32 values each (4, 8 or 16).
  static Target cpu(int lanes, int registers);
  static Target vulkan() { return {Kind::vulkan, 1, 0}; }
  static Target cuda() { return {Kind::cuda, 1, 0}; }
  /// "cpu", "vulkan" or "cuda".
  static Target named(std::string_view name);

  Kind kind() const { return kind_; }
  std::string_view name() const;
  bool is_cpu() const { return kind_ == Kind::cpu; }
  int vector_lanes() const { return lanes_; }
  int vector_registers() const { return registers_; }

 private:
  Target(Kind kind, int lanes, int registers) : kind_(kind), lanes_(lanes), registers_(registers) {}
  Kind kind_;
  int lanes_;
  int registers_;
};

}  // namespace kiln
