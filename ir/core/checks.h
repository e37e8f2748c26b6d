#pragma once

// What the checks in compiled code say when they fail, and where in a kernel they stem from.

#include <compare>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "ir/core/module.h"

namespace kiln::ir {

enum class AccessKind : std::uint8_t { load, store, atomic };
/// By AccessKind.
inline constexpr std::array<std::string_view, 3> access_kind_names = {"load", "store", "atomic"};

/// Visits each access of the statement itself to an array, in the order in which they are made.
void walk_own_accesses(const Stmt& stmt, const std::function<void(const Symbol&, AccessKind, Span)>& visit);

std::string out_of_bounds_text(AccessKind kind, const Symbol& array);

inline constexpr std::string_view bad_step_text = "the loop's step must be positive";

/// A place that is an assert, or gets one from a pass.
struct CheckSite {
  Span where;
  std::string text;
  std::string regions;  ///< Those around it, joined by `/`.

  std::strong_ordering operator<=>(const CheckSite& other) const;
};

/// As `walk`, with the regions around each statement.
void walk_in_regions(const Block& block,
                     const std::function<void(const Stmt&, const std::string& regions)>& visit,
                     const std::string& regions = {});

/// Visits each site of a kernel that no pass has touched, in an order that depends only on its structure.
void walk_check_sites(const Block& body, const std::function<void(CheckSite)>& visit);

}  // namespace kiln::ir
