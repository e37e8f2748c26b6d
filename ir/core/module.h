#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <kiln/error.h>
#include <kiln/program.h>

#include "ir/core/expr.h"

namespace kiln::ir {

struct Stmt;
using Block = std::vector<Stmt>;

/// Each kind, with the fields of Stmt that it uses.
enum class StmtKind : std::uint8_t {
  let,       ///< symbol = exprs[0]
  var,       ///< symbol = exprs[0]; a private array or a tile is filled with it
  shared,    ///< symbol
  assign,    ///< symbol[exprs[0..n-2]] compound= exprs.back(); a variable has no indices
  evaluate,  ///< exprs[0], a tile operation, or an atomic whose old value is not wanted
  if_,       ///< exprs[i] guards blocks[i]; one more block is the `else`
  for_,      ///< symbol in exprs[0]..exprs[1] step exprs[2], blocks[0]; all three have the counter's type
  while_,    ///< exprs[0], blocks[0]
  break_,
  continue_,
  return_,
  barrier,
  assert_,  ///< exprs[0], text, fault
  print,    ///< text, exprs
  region,   ///< text, blocks[0]
};

/// But for `parallel`, advice that changes no result of a run without faults.
enum class Hint : std::uint8_t {
  none,
  unroll,  ///< On a `for`.
  rolled,  ///< On a `for`: the driver should not unroll it.
  likely,  ///< On an `if`: its first block is almost always the one taken, and the `else` is cold.
  /// On an `if` whose blocks compute the same: the first is taken only where, as well, each buffer is aligned
  /// for the vector accesses in it.
  aligned,
  opaque,       ///< On a u32 `var` that starts as 0: the driver must not learn that.
  loop_budget,  ///< On an `assert`, which fails only if the driver has cut a loop short.
  // On a bool `var` of a lowered kernel, which stays false in a run without faults:
  status,      ///< It starts as whether the run has recorded a fault.
  own_faults,  ///< Each `assert` that fails in this invocation sets it.
  /// On a `for` from 0 to a constant: the workgroup runs each trip once, on any invocation (tiles.h).
  parallel,
  padded,  ///< On a `shared`: its rows should lie 16 bytes further apart.
  /// The same; and no invocation touches an element that it has stored until the next barrier, so a store may
  /// take until then. On an `if`: each of its blocks only stores to the same element of such an array.
  streamed,
};

struct Stmt {
  StmtKind kind = StmtKind::barrier;
  Span where = {};
  SymbolRef symbol = {};
  std::vector<Expr> exprs = {};
  std::vector<Block> blocks = {};
  std::string text = {};
  std::optional<Op> compound = {};  ///< The `+` of `+=`.
  Hint hint = Hint::none;
  ErrorCode fault = ErrorCode::assertion;  ///< `out_of_bounds` on the asserts that are bounds checks.
  /// On a load or a store of a lowered kernel, past 1: it and the statements after it are one vector access,
  /// to so many elements in order, from an index that is a multiple of their number. A rewrite drops it.
  std::uint8_t lanes = 1;

  bool declares() const {
    return kind == StmtKind::let || kind == StmtKind::var || kind == StmtKind::shared ||
           kind == StmtKind::for_;
  }
  bool is_loop() const { return kind == StmtKind::for_ || kind == StmtKind::while_; }
  bool has_else() const { return blocks.size() > exprs.size(); }
  /// Of a let, var or assign.
  const Expr& value() const { return exprs.back(); }
  /// Of an assign.
  std::span<const Expr> indices() const { return {exprs.data(), exprs.size() - 1}; }
};

/// A call of an op in a graph.
struct GraphCall {
  std::string op;
  Span where = {};
};

struct Kernel {
  std::string name;
  Span where = {};
  std::array<std::uint32_t, 3> workgroup = {1, 1, 1};
  std::array<Expr, 3> groups = {};  ///< Never null; over uniforms, each of any 32- or 64-bit integer type.
  Block body = {};
  std::vector<GraphCall> calls = {};  ///< Those that it computes, if a graph made it. A rewrite drops them.

  std::uint32_t invocations() const { return workgroup[0] * workgroup[1] * workgroup[2]; }
};

enum class DeclKind : std::uint8_t {
  param,    ///< symbol; value is the constant default, or null
  let,      ///< symbol = value
  require,  ///< value, text
  buffer,   ///< symbol; value is the constant fill, or null
  view,     ///< symbol
};

struct Decl {
  DeclKind kind = DeclKind::param;
  Span where = {};
  SymbolRef symbol = {};
  Expr value = {};
  std::string text = {};  ///< Of a graph's scratch buffer: why its value is stored.
  /// What a failing `require` reports. Ops refine it; text always gives the default.
  ErrorCode failure = ErrorCode::requirement_failed;
  /// On a `let` that a pass has added: kernels are compiled for any value of it, as for a param.
  bool is_opaque = false;
  /// On a `read` buffer that kernels which run once have written (ir/launch/constants.h). No caller gives it.
  bool is_precomputed = false;
};

/// A call of a `.kir` function, whose body stands in its place.
struct InlinedCall {
  std::string_view function;  ///< In its source's text.
  Span where;
};

struct Source {
  std::string name;
  std::shared_ptr<const std::string> text = {};          ///< Null for C++.
  std::shared_ptr<std::vector<InlinedCall>> calls = {};  ///< Of this file's functions.
};

/// What a Program holds. `const` and `type` declarations are resolved by the parser, and are not kept.
struct Module {
  std::string name;
  std::vector<Source> sources = {};
  std::vector<Decl> decls = {};  ///< In the order written, but all ahead of the kernels.
  std::vector<Kernel> kernels = {};

  /// In binding order.
  std::vector<SymbolRef> buffers() const;
  /// The param, let, buffer or view of that name, or null.
  const Decl* find(std::string_view name) const;
  Location locate(Span where) const;
  /// The chain of calls that leads there, innermost first.
  std::vector<Note> callers(Span where) const;
};

/// The language's limits.
namespace limits {
inline constexpr std::size_t text_bytes = std::size_t{64} << 20;
inline constexpr int nesting = 256;
inline constexpr std::size_t rank = 8;
inline constexpr std::uint64_t elements = 0xffff'ffff;  ///< In a buffer; also invocations along an axis.
inline constexpr std::uint32_t invocations = 1024;
inline constexpr std::uint64_t shared_bytes = std::uint64_t{1} << 20;
inline constexpr std::uint64_t private_bytes = std::uint64_t{64} << 10;
inline constexpr std::uint64_t tile_bytes = std::uint64_t{1} << 20;
inline constexpr std::uint64_t parallel_elements = std::uint64_t{1} << 20;
}  // namespace limits

/// Visits every statement under `block`, each before those nested in it.
void walk(const Block& block, const std::function<void(const Stmt&)>& visit);
/// Visits every node of the statement's own expressions, operands first; nested blocks are left out.
void walk_exprs(const Stmt& stmt, const std::function<void(const Expr&)>& visit);
/// Whether `stmt`, or anything nested in it, is a barrier or holds a collective.
bool synchronizes(const Stmt& stmt);
/// The number of statements under `block`.
std::size_t count_statements(const Block& block);
/// The value of the `if x { break }` that ends a loop's body, or null.
Expr trailing_break(const Block& body);

const Module& module_of(const Program& program);
/// Wraps a module that is known to be valid.
Program to_program(Module module);

}  // namespace kiln::ir
