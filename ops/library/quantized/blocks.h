#pragma once

// GGUF's quantised formats. Each is read as runs of 32 weights, though the K formats store eight runs as one
// block. A weight is stored as an unsigned digit, and is `scale * (digit - zero) + offset`.

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <kiln/op.h>

namespace kiln::ops::quantized {

inline constexpr std::int64_t run_size = 32;
inline constexpr std::int64_t half = run_size / 2;
/// A run's digits, as bytes, fill so many u32s.
inline constexpr std::uint32_t run_words = 8;
inline constexpr std::uint32_t each_byte = 0x0101'0101;

/// Those of a run.
struct Factors {
  Expr scale;
  std::optional<Expr> offset = {};
  std::optional<Expr> second_scale = {};  ///< If its second half has its own.

  Expr scale_of(std::size_t which_half) const {
    return which_half == 1 ? second_scale.value_or(scale) : scale;
  }
  /// The offset, or else the second half's scale.
  Expr second() const { return offset.value_or(scale_of(1)); }
};

/// Weights `i` and `i + 16` of a run.
struct Pair {
  std::array<Expr, 2> levels;  ///< Their digits less the zero, as f32.
  Factors factors;

  Expr weight(std::size_t which) const;
};

struct Block;
struct Digits;

struct Format {
  std::string_view name;
  std::int64_t bytes, runs;  ///< In a block.
  std::uint32_t bits;        ///< In a digit.
  std::uint32_t scale_at;    ///< Where the block's f16 scale lies.
  bool has_offset;           ///< An f16 offset follows that. Otherwise the digits' zero is in their middle.
  Digits (*digits)(const Block&, std::uint32_t which_half);
  /// A run's two i8s, if it has any. The first multiplies the scale, and the second the negated offset, or
  /// else the scale of the run's second half.
  Expr (*multiplier)(const Block&, std::uint32_t which) = nullptr;

  int zero() const { return has_offset ? 0 : 1 << (bits - 1); }
  std::uint32_t header_size() const { return has_offset ? 2 : 1; }
  bool has_second_scale() const { return multiplier != nullptr && !has_offset; }
  /// The parts of a run that each have a scale.
  std::uint32_t parts() const { return has_second_scale() ? 2 : 1; }

  using Source = std::function<Expr(std::uint32_t which)>;
  /// From the block's f16s and the run's multipliers, wherever they are kept.
  Factors factors(const Source& header, const Source& multipliers) const;
};

std::vector<std::string> format_names();

/// An input's rows of blocks, in the call's `format`, which have been checked.
class Blocks {
 public:
  Blocks(const OpCall& call, const std::string& name);

  const Format& format() const { return *format_; }
  const Expr& rows() const { return bytes_.shape()[0]; }
  const Expr& blocks() const { return bytes_.shape()[1]; }
  Expr runs() const { return format_->runs == 1 ? blocks() : blocks() * format_->runs; }
  Expr width() const { return runs() * run_size; }

  Pair pair(const Expr& row, const Expr& block, const Expr& run, const Expr& i) const;
  // From here on, `run` counts along the whole row.
  Pair pair(const Expr& row, const Expr& run, const Expr& i) const;
  /// Four digits of a half, from `i` on, as the bytes of a u32.
  Expr word(const Expr& row, const Expr& run, std::uint32_t which_half, const Expr& i) const;
  Expr header(const Expr& row, const Expr& run, std::uint32_t which) const;
  Expr multiplier(const Expr& row, const Expr& run, std::uint32_t which) const;
  /// [rows, width]
  View weights() const;

 private:
  Block block_of(const Expr& row, const Expr& run, const Expr& i = 0) const;

  const Format* format_;
  View bytes_;
};

}  // namespace kiln::ops::quantized
