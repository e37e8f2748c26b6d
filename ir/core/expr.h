#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <kiln/program.h>
#include <kiln/scalar.h>

#include "ir/core/op.h"

namespace kiln::ir {

/// A stretch of one source line. `file` indexes Module::sources. Line 0 is nowhere.
struct Span {
  std::uint32_t file = 0;
  std::uint32_t line = 0;
  std::uint32_t column = 0;
  std::uint32_t length = 0;
  std::uint32_t call = 0;  ///< In a function: which of the file's Source::calls, from 1.
};

struct Node;
struct Symbol;
using SymbolRef = std::shared_ptr<const Symbol>;

/// An immutable, typed expression, or null.
///
/// In a Module expressions are trees, and a value that is needed twice is named by a `let`; only leaves and
/// the sizes of declarations are shared. A tree may be 100,000 nodes deep, so walk it with `post_order`.
class Expr {
 public:
  Expr() = default;
  explicit Expr(Node node);

  const Node* operator->() const { return node_.get(); }
  const Node& operator*() const { return *node_; }
  const Node* get() const { return node_.get(); }
  explicit operator bool() const { return node_ != nullptr; }

 private:
  std::shared_ptr<const Node> node_;
};

struct Node {
  Op op = Op::constant;
  DType type = u32;
  Span where;
  /// A constant's bits; an id's axis; a collective's run of invocations, or 0 for the whole workgroup.
  std::uint64_t bits = 0;
  /// What a `ref` names, or the array of a load or an atomic.
  SymbolRef symbol;
  /// A load has its indices here. An atomic has its indices, then its values.
  std::vector<Expr> args;

  Node() = default;
  Node(const Node&) = default;
  Node(Node&&) = default;
  Node& operator=(const Node&) = default;
  Node& operator=(Node&&) = default;
  ~Node();  // Frees a long chain without recursing.
};

enum class SymbolKind : std::uint8_t {
  uniform,   ///< A param, or a `let` outside the kernels.
  value,     ///< A `let` in a kernel.
  counter,   ///< A `for` loop's counter.
  variable,  ///< A scalar `var`.
  buffer,
  view,
  shared_array,
  private_array,
  tile,
};

/// Something declared. Its identity is its address, and each is declared exactly once in a Module.
/// After a pass, names within a kernel may repeat or be empty: the printer tells them apart.
struct Symbol {
  SymbolKind kind = SymbolKind::value;
  std::string name;
  DType type = u32;  ///< Of the value, or of the array's elements.
  Span where = {};
  /// Arrays only. Expressions over uniforms, each of any 32- or 64-bit integer type; for shared and private
  /// arrays and tiles, u32 constants.
  std::vector<Expr> dims = {};
  BufferAccess access = BufferAccess::read_write;  ///< A view has its buffer's.
  SymbolRef base = {};                             ///< A view's buffer.
  std::vector<Expr> strides = {};                  ///< A view's; empty when it is dense.
  Expr offset = {};                                ///< A view's; null for 0.
  bool is_constant = false;  ///< A `read` buffer that does not change between launches. Not set on its views.

  bool is_array() const { return kind >= SymbolKind::buffer; }
  /// The array that owns the memory: a view's buffer, otherwise this.
  const Symbol& root() const { return base ? *base : *this; }
  /// The number of elements, if every dimension is a constant. It saturates.
  std::optional<std::uint64_t> constant_size() const;
};

SymbolRef make_symbol(Symbol symbol);

// Constructors. They work out the result's type and check nothing: that is the validator's job.

Expr constant(Scalar value, Span where = {});
/// `value` cast to `type`.
inline Expr constant(DType type, Scalar value) { return constant(value.cast(type)); }
Expr ref(SymbolRef symbol, Span where = {});
Expr id(Op op, unsigned axis = 0, Span where = {});
Expr load(SymbolRef array, std::vector<Expr> indices, Span where = {});
/// An operator, function or `select`.
Expr apply(Op op, std::vector<Expr> args, Span where = {});
/// `Op::cast` or `Op::bitcast`.
Expr convert(Op op, DType type, Expr value, Span where = {});
Expr atomic(Op op, SymbolRef array, std::vector<Expr> indices, const std::vector<Expr>& values,
            Span where = {});
Expr collective(Op op, std::vector<Expr> args, std::uint32_t run = 0, Span where = {});
/// The same node over other operands.
Expr with_args(const Expr& expr, std::vector<Expr> args);
/// `&` for `&&` and `|` for `||`; any other node as it is.
Expr without_short_circuit(const Expr& expr);

std::optional<Scalar> as_constant(const Expr& expr);
/// The indices of a load or an atomic.
std::span<const Expr> indices_of(const Expr& access);
/// A constant, an id, or the name of something that cannot change.
bool is_atom(const Expr& expr);
/// Whether this node itself reads a variable or an array, or is an atomic or a collective.
bool touches_state(const Expr& expr);

/// Each distinct node under `root`, operands first and left to right, ending with `root`.
/// Nodes for which `skip` is true are left out, and are not looked into.
std::vector<Expr> post_order(const Expr& root, const std::function<bool(const Expr&)>& skip = {});

/// Rebuilds `root` from the leaves up: `rewrite` gets each node with its operands already rewritten.
Expr rewrite_expr(const Expr& root, const std::function<Expr(const Expr&)>& rewrite);

}  // namespace kiln::ir
