#pragma once

#include <unordered_set>

#include "ir/core/module.h"

namespace kiln::cpu {

/// The loads with which a workgroup goes over its own part of a buffer again, after a reduction. Those hit
/// the cache and leave memory idle, so they are the time to fetch what the next workgroup will read.
std::unordered_set<const ir::Node*> find_rereads(const ir::Kernel& kernel);

}  // namespace kiln::cpu
