#pragma once

// Kernels that can share their code.
//
// Two kernels are duplicates if renaming turns one into the other, together with all that it depends on: the
// declarations of its buffers, views and uniforms, and each `require` that bears on them. Names, regions,
// source positions and the texts of asserts may differ. Since a kernel is lowered with those declarations
// alone, what is proven of one duplicate holds for the rest.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ir/core/checks.h"
#include "ir/core/module.h"
#include "ir/support/parallel.h"

namespace kiln::ir {

/// One kernel of the program. The `symbols` and `sites` of duplicates correspond by position.
struct KernelInstance {
  std::uint32_t set = 0;  ///< Into Deduplication::firsts.
  std::string name;
  Span where = {};
  std::array<Expr, 3> groups = {};
  std::vector<SymbolRef> symbols = {};    ///< The uniforms, buffers and views that it depends on.
  std::vector<CheckSite> sites = {};      ///< No two are equal.
  std::vector<std::uint32_t> needs = {};  ///< The declarations that it depends on, ascending.
};

struct Deduplication {
  std::vector<KernelInstance> kernels;
  std::vector<std::uint32_t> firsts;  ///< The first kernel of each set, ascending.
  /// The module's, but a `let` that repeats an earlier uniform's value only names that uniform, and an opaque
  /// one is a param.
  std::vector<Decl> decls;
};

Deduplication deduplicate_kernels(const Module& module, const Threads& threads = 1);

/// One kernel of `module`, with only the declarations that it depends on.
Module isolate(const Module& module, const Deduplication& dedup, std::size_t kernel);

}  // namespace kiln::ir
