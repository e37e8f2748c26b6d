#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "ir/core/module.h"

namespace kiln::ir {

using KnownSizes = std::unordered_map<const Symbol*, std::uint64_t>;

/// The number of elements of each buffer and view whose size depends on no param. With a `guess`, of them
/// all: a param is then taken to have its default, or else that value. Nothing is checked.
KnownSizes known_sizes(const Module& module, std::optional<Scalar> guess = {});

}  // namespace kiln::ir
