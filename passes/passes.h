#pragma once

// Each pass takes a valid module and gives one. Unless it says otherwise it keeps every result, every failed
// assertion and every out-of-bounds access whose result is used, and the form that earlier passes have made.

#include <map>
#include <string>

#include <kiln/scalar.h>
#include <kiln/target.h>

#include "ir/core/module.h"

namespace kiln::passes {

/// Turns the named params into constant `let`s. Throws if a name is no param, or a value does not fit.
/// Needs: nothing. Keeps: the params' symbols.
ir::Module fix_params(const ir::Module& module, const std::map<std::string, Scalar>& values);

/// Where many kernels see one buffer at different offsets, leaves those to the launch, so that the kernels
/// can be duplicates. Needs: nothing. Keeps: every symbol but those views'.
ir::Module hide_offsets(ir::Module module);

/// What `tile_product` becomes.
enum class MatrixUnits : std::uint8_t {
  none,       ///< Ordinary arithmetic.
  warp,       ///< `matrix_load` and `matrix_step` (ir/core/tiles.h).
  warpgroup,  ///< `warpgroup_step` in the kernels that suit it, and otherwise the same.
};

/// A product that a subgroup's cooperative matrices can compute (passes/legalize/tiles/cooperative.h).
struct MatrixShape {
  DType left, right, sums;
  std::uint32_t rows, columns, depth;
};

/// Shares out tiles and parallel loops among the invocations, and marks the shared arrays that products read.
/// Needs: nothing. Keeps: every bit, as the reference runs its result.
ir::Module expand_tiles(const ir::Module& module, const Target& target, MatrixUnits units,
                        const std::vector<MatrixShape>& cooperative = {});

/// Gives each operation a `let` of its own, so that all operands are atoms, and moves `shared` declarations
/// to the top. Removes `+=`, `else if`, `&&`, `||`, lazy `?:`, `while` conditions and `print`, and guards
/// each `for` whose step may not be positive. Needs: expand_tiles. Keeps: all but what is printed.
ir::Module normalize(const ir::Module& module);
/// The same, but it keeps `detach` and `with_gradient`.
ir::Module normalize_for_gradient(const ir::Module& module);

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
/// No loop becomes more than `max_accesses` to memory. Needs: fold. Keeps: the order of every operation.
ir::Module unroll_loops(const ir::Module& module, std::uint64_t max_accesses = UINT64_MAX);

/// Turns each private array whose indices are all constant and in bounds into variables.
/// Needs: fold. Keeps: every other array.
ir::Module promote_arrays(const ir::Module& module);

/// Puts each access under a `likely` test of its indices, whose `else` is an `out_of_bounds` assert.
/// Needs: normalize. Keeps: every fault; past one, a load gives 0 and a store is dropped.
ir::Module insert_checks(const ir::Module& module);

/// Decides each condition that value ranges prove, so that the checks that can never fail are gone; settles
/// `min` and `max` likewise. Ranges come from `require`, the ids, loop bounds and branch conditions.
/// Needs: one operation a `let`, exits structured, checks inserted. Keeps: every result and every fault.
ir::Module remove_proven_checks(const ir::Module& module);

/// Makes a loop that still has checks in two versions, and one test before it choose the one without them.
/// Needs: the same, and proven checks removed. Keeps: every result and every fault.
ir::Module version_loops(const ir::Module& module);

/// Removes every `assert`.
/// Needs: normalize. Keeps: the results of a run without faults.
ir::Module remove_asserts(const ir::Module& module);

/// Spells out with shared memory and barriers each collective that the target lacks. Its accesses are in
/// bounds. Needs: normalize. Keeps: the order in which values are combined.
ir::Module expand_collectives(const ir::Module& module, const Target& target);

/// Gives every access one u32 index into a dense array of rank 1, adding views of the buffers where needed,
/// and padding the shared arrays that ask for it. Needs: normalize, and accesses that are in bounds. Keeps:
/// the declarations of buffers and views.
ir::Module flatten(const ir::Module& module);

/// Replaces each math function by its definition, but for `exp` and `exp2` if they are to be kept.
/// Needs: normalize. Keeps: every bit, since the definition is the meaning.
ir::Module expand_math(const ir::Module& module, bool keeps_exponentials = false);

/// The operations that a code generator has.
enum class Arithmetic : std::uint8_t {
  llvm,
  portable,  ///< Those that C and SPIR-V share.
  portable_with_dot4,
};

/// Leaves only those operations, on operands for which they are defined: see pipeline.h.
/// Needs: expand_math. Keeps: every bit, except a NaN's sign and payload.
ir::Module expand_arithmetic(const ir::Module& module, Arithmetic arithmetic);

/// Spells out what SPIR-V cannot be trusted with: casts to and from f16, and the signed zeros, infinities,
/// NaNs and subnormals of GLSL's functions. `keeps_specials` says that the device has float_controls2. Needs:
/// portable arithmetic. Keeps: every bit, except a NaN's sign and payload.
ir::Module expand_for_spirv(const ir::Module& module, bool keeps_specials);

/// Makes each aligned run of accesses to neighbouring elements one vector access of up to 128 bits
/// (ir::Stmt::lanes). Needs: the lowered form, and no later rewrite. Keeps: the accesses that are made.
/// Where `needs_aligned_buffers`, it adds a version for those that are not.
ir::Module vectorize_accesses(const ir::Module& module, bool needs_aligned_buffers);

}  // namespace kiln::passes
