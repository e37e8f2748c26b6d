#pragma once

// Each pass takes a valid module and gives one. Unless it says otherwise it keeps every result, every failed
// assertion and every out-of-bounds access whose result is used, and the form that earlier passes have made.

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/compile_options.h>
#include <kiln/scalar.h>
#include <kiln/target.h>

#include "ir/core/module.h"
#include "passes/optimize/bounds_checks.h"

namespace kiln::passes {

/// Turns the named params into constant `let`s. Throws if a name is no param, or a value does not fit.
/// Needs: nothing. Keeps: the params' symbols.
ir::Module fix_params(const ir::Module& module, const std::map<std::string, Scalar>& values);

/// Where many kernels see one buffer at different offsets, leaves those to the launch, so that the kernels
/// can be duplicates. Needs: nothing. Keeps: every symbol but those views'.
ir::Module hide_offsets(ir::Module module);

/// Gives each operation a `let` of its own, so that all operands are atoms, and moves `shared` declarations
/// to the top. Removes `+=`, `else if`, `&&`, `||`, lazy `?:`, `while` conditions and `print`, and guards
/// each `for` whose step may not be positive. Needs: nothing. Keeps: all but what is printed.
ir::Module normalize(const ir::Module& module);

/// Removes `return` and `continue`, and leaves `break` only as the `if x { break }` that ends a loop's body.
/// Needs: normalize. Keeps: the barriers that each invocation reaches.
ir::Module structure_exits(const ir::Module& module);

/// Computes constants, applies exact identities, shares equal operations, forwards the values of variables,
/// resolves constant branches and loops of at most one trip, and then removes dead code.
/// Needs: structure_exits. Keeps: the guards of expand_arithmetic, since it never learns from a branch.
ir::Module fold(const ir::Module& module);

/// Removes what no store, atomic, barrier, assert or `while` loop depends on.
/// Needs: structure_exits. Keeps: the symbols of what is left.
ir::Module remove_dead_code(const ir::Module& module);

/// Unrolls, within a size budget, each constant loop that asks for it or that indexes a small private array.
/// Needs: fold. Keeps: the order of every operation.
ir::Module unroll_loops(const ir::Module& module);
/// The same, but no loop becomes more than so many accesses to buffers and shared arrays.
ir::Module unroll_loops_within(const ir::Module& module, std::uint64_t max_accesses);

/// Turns each private array whose indices are all constant and in bounds into variables.
/// Needs: fold. Keeps: every other array.
ir::Module promote_arrays(const ir::Module& module);

/// Puts each access under a `likely` test of its indices, whose `else` is an `out_of_bounds` assert.
/// Needs: normalize. Keeps: every fault; past one, a load gives 0 and a store is dropped.
ir::Module insert_checks(const ir::Module& module);

/// Removes every `assert`.
/// Needs: normalize. Keeps: the results of a run without faults.
ir::Module remove_asserts(const ir::Module& module);

/// Spells out with shared memory and barriers each collective that the target lacks. Its accesses are in
/// bounds. Needs: normalize. Keeps: the order in which values are combined.
ir::Module expand_collectives(const ir::Module& module, const Target& target);

/// Gives every access one u32 index into a dense array of rank 1, adding views of the buffers where needed.
/// Needs: normalize, and accesses that are in bounds. Keeps: the declarations of buffers and views.
ir::Module flatten(const ir::Module& module);

/// Replaces each math function by its definition, but for `exp` and `exp2` on AVX-512.
/// Needs: normalize. Keeps: every bit, since the definition is the meaning.
ir::Module expand_math(const ir::Module& module, const Target& target);

/// Leaves only operations that the target has, on operands for which it defines them: see pipeline.h.
/// Needs: expand_math. Keeps: every bit, except a NaN's sign and payload.
ir::Module expand_arithmetic(const ir::Module& module, const Target& target);

struct Pass {
  std::string_view name;
  std::function<ir::Module(const ir::Module&)> run;
  bool enabled = true;
};

/// The passes that each kernel goes through, in order. It must not outlive `target`.
inline std::vector<Pass> pipeline(const Target& target, const CompileOptions& options,
                                  std::uint64_t max_unrolled_accesses = UINT64_MAX) {
  const bool checked = !options.unchecked;
  return {
      {"normalize", normalize},
      {"remove_asserts", remove_asserts, !checked},
      {"structure_exits", structure_exits},
      {"fold", fold},
      {"unroll_loops",
       [=](const ir::Module& module) { return unroll_loops_within(module, max_unrolled_accesses); }},
      {"fold", fold},
      {"promote_arrays", promote_arrays},
      {"insert_checks", insert_checks, checked},
      {"fold", fold},
      {"remove_proven_checks", remove_proven_checks},
      {"fold", fold},
      // Its test is in 64 bits, which a Vulkan device may lack.
      {"version_loops", version_loops, checked && target.kind() != Target::Kind::vulkan},
      // What these passes add needs no checks.
      {"expand_collectives", [&](const ir::Module& module) { return expand_collectives(module, target); }},
      {"flatten", flatten},
      {"expand_math", [&](const ir::Module& module) { return expand_math(module, target); }},
      {"expand_arithmetic", [&](const ir::Module& module) { return expand_arithmetic(module, target); }},
      {"fold", fold},
  };
}

}  // namespace kiln::passes
