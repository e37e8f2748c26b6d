#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include <kiln/compile_options.h>
#include <kiln/target.h>

#include "ir/launch/plan.h"
#include "ir/support/parallel.h"
#include "passes/passes.h"

namespace kiln::passes {

struct Pass {
  std::string_view name;
  std::function<ir::Module(const ir::Module&)> run;
  bool enabled = true;
};

/// The passes of one back end (backends/pipelines.h).
struct Pipeline {
  std::map<std::string, Scalar> fixed;  ///< For `fix_params`, which runs first.
  std::vector<Pass> per_kernel;
  std::vector<Pass> whole_program = {};  ///< These run last.
};

/// What every pipeline starts with: the optimisations, the bounds checks, and the expansion of collectives.
/// It ends with flat accesses.
Pipeline common_pipeline(const Target& target, const CompileOptions& options,
                         MatrixUnits units = MatrixUnits::none,
                         std::uint64_t max_unrolled_accesses = UINT64_MAX,
                         const std::vector<MatrixShape>& cooperative = {});

/// Called with the program as each pass leaves it.
using AfterPass = std::function<void(std::string_view pass, const Program& program)>;

/// Runs every pass on each kernel, with only the declarations that it depends on (ir::isolate), and leaves
/// the form that the back ends read.
///
/// Outside the kernels, the params, `let`s and buffers keep their symbols and order (a fixed param becomes a
/// `let`), and views may be added. Inside a kernel:
///
/// - Every operand is an atom (ir::is_atom): in conditions, loop bounds, indices, stored values and all else.
///   Only the value of a `let`, or of an `evaluate`, is more: one operation over atoms, one load, one atomic,
///   one collective, or the `ref` of a variable. A `select` is eager; `&&` and `||` have become `&` and `|`.
/// - Every array access has one u32 index, into an array of rank 1 that starts where its root starts and is
///   dense. It differs from its root at most in its element type. The access is in bounds, or the caller
///   chose `unchecked`. A bounds check is a `likely` `if` around the access, whose `else` is an `assert
///   false`.
/// - An `if` has one condition, and perhaps an `else`. There is no `+=`, `continue`, `return` or `print`.
///   The only `break` is `if x { break }` as the last statement of a loop's body (ir::trailing_break), and
///   every `while` is `while true`. A `for` has a positive step, or else lo >= hi.
/// - A failing `assert` records its code and goes on.
/// - `shared` declarations stand at the top level. A `region` is a plain block, but does not end a scope that
///   is needed after it, and holds no `break` of an outer loop.
/// - There is no math function, `clamp`, `ceil_div`, `isnan` or `group_size`, and no collective. The
///   exceptions go by the target's features: without `simt` it keeps `workgroup_sum`, `_min` and `_max`; with
///   `scalef`, `exp` and `exp2`; and with `shuffles`, `workgroup_shuffle` within a subgroup.
/// - There is no tile or parallel loop. There may be a matrix unit's instructions (ir/core/tiles.h), and a
///   kernel that multiplies floats with them keeps `exp2` of f32, and casts from f32 to bf16.
/// - Integer `/` and `%` never have a divisor of 0, nor MIN and -1, and a shift's count is below the width,
///   whatever values the atoms hold: so they may be computed for lanes that are masked off.
/// - A cast to or from f16 has f32 on its other side; bf16 is only moved and bitcast, never cast. A cast to
///   or from `bool` or an 8- or 16-bit integer has an integer of 32 or 64 bits on its other side.
/// - With portable arithmetic, there is also no float `min` or `max`, no `trunc`, no signed `%`, no `clz`,
///   no `dot4` unless it is asked for, and no 64-bit `popcount` or `mul_hi`; a cast from float to integer is
///   always in range.
ir::Module lower(const ir::Module& module, const Pipeline& pipeline, const AfterPass& after_pass = {});

/// Lowers one kernel of each set of duplicates, on those threads, and plans the launch.
ir::Plan plan(const ir::Module& module, const Pipeline& pipeline, const ir::Threads& threads = {});

}  // namespace kiln::passes
