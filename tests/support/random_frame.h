#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/support/random_expressions.h"

namespace kiln::test {

/// What a random kernel's statements stand in: its grid, and the memory that it writes.
///
/// There is no race because an invocation stores only to its own elements, a shared tile changes only between
/// two barriers, and each array that all update takes one commutative atomic.
class RandomFrame {
 public:
  RandomFrame(Dice& dice, RandomExpressions& scope, std::string tag, bool plants_fault)
      : dice_(dice), scope_(scope), tag_(std::move(tag)), owes_fault_(plants_fault) {}

 protected:
  std::string fresh(std::string_view stem) { return std::string(stem) + std::to_string(++names_) + tag_; }

  /// The kernel's header.
  std::string geometry();
  /// Its first statements, which define `group`, `me` and `digest`, and load two values to compute with.
  std::string prologue();
  /// Declares a buffer that later kernels may read, and returns its name.
  std::string result_buffer(DType type, const std::vector<std::string>& dims);
  /// Brings into scope a buffer of which each invocation has a part.
  void output();
  void declare_totals();
  std::string shared_arrays();
  /// A tile has one element for each invocation: this is the one at `position`, which must bind tightly.
  static std::string tile_element(const NamedArray& tile, const std::string& position);
  /// A statement that most often faults. Whatever it loads is used, and it races with nothing if it stays in
  /// bounds after all.
  std::string fault();

  Dice& dice_;
  RandomExpressions& scope_;
  std::string tag_;
  bool owes_fault_;
  std::string size_;   ///< Of a workgroup.
  std::string total_;  ///< Of the grid.
  std::string declarations_;
  std::vector<NamedArray> results_;
  std::vector<NamedArray> tiles_;
  NamedArray totals_;
  NamedArray counts_;  ///< In shared memory; it has no name when there is none.
  std::string total_op_;
  std::size_t first_local_ = 0;  ///< Of the values in scope.

 private:
  bool is_flat_ = true;
  int names_ = 0;
};

}  // namespace kiln::test
