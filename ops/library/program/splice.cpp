// A kernel indexes its buffers as it likes, and may read back what it wrote. So it gets the op's own arrays
// where the Views and Sinks are such, and scratch buffers with a copy in or out where they are not.

#include "ops/library/program/splice.h"

#include <algorithm>
#include <unordered_map>

#include <fmt/core.h>

#include "ir/builder/reflection.h"
#include "ir/runtime/binding.h"
#include "ops/core/shapes.h"
#include "ops/core/view_access.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

using detail::ViewAccess;

class Splicer {
 public:
  Splicer(const OpCall& call, const ir::Module& module, const Interface& names)
      : call_(call),
        builder_(call.builder()),
        module_(module),
        names_(names),
        first_file_(detail::add_sources(builder_, module)) {}

  void run() {
    for (const auto& [buffer, input] : names_.inputs) {
      const ir::Symbol& symbol = *module_.find(buffer)->symbol;
      call_.expect_dtype(input, {symbol.type});
      call_.expect_rank(input, symbol.dims.size());
    }
    for (const ir::Decl& decl : module_.decls) declare(decl);
    for (const ir::Kernel& kernel : module_.kernels)
      detail::add_kernel(builder_,
                         {kernel.name, moved(kernel.where), kernel.workgroup, {}, spliced(kernel.body)},
                         values(kernel.groups));
    for (const auto& [from, to] : results_) copy(call_, from, to);
  }

 private:
  Expr value(const ir::Expr& root) const {
    detail::Handles known;
    for (const ir::Expr& node : ir::post_order(root)) {
      if (node->op == ir::Op::ref) known.emplace(node.get(), uniforms_.at(node->symbol.get()));
    }
    return detail::rebuild(root, known);
  }

  Dims values(std::span<const ir::Expr> roots) const {
    Dims result;
    for (const ir::Expr& root : roots) result.push_back(value(root));
    return result;
  }

  Expr param(const ir::Decl& decl) const {
    const std::string& name = decl.symbol->name;
    const DType type = decl.symbol->type;
    const Attributes& given = call_.attributes();
    if (given.contains(name)) {
      const Scalar number = type == boolean  ? Scalar(given.flag(name))
                            : is_float(type) ? Scalar(given.number(name))
                                             : Scalar(given.integer(name));
      return ir::fit_param(module_, name, number);
    }
    for (const auto& [buffer, input] : names_.inputs) {
      const std::vector<ir::Expr>& dims = module_.find(buffer)->symbol->dims;
      for (std::size_t axis = 0; axis < dims.size(); ++axis) {
        if (dims[axis]->symbol == decl.symbol) return cast(type, call_.type(input).shape[axis]);
      }
    }
    if (decl.value) return value(decl.value);
    throw Error(ErrorCode::missing_argument, fmt::format("the attribute `{}` is not given", name),
                "give it, or give the param a default.");
  }

  /// Numbers stay numbers, for the shapes' sake.
  void name(const ir::Symbol& uniform, const Expr& expr) {
    const std::optional<Scalar> number = expr.constant();
    const Expr named = number                               ? Expr(*number)
                       : ir::is_atom(detail::node_of(expr)) ? expr
                                                            : builder_.let(uniform.name, expr);
    uniforms_.emplace(&uniform, named);
  }

  void declare(const ir::Decl& decl) {
    switch (decl.kind) {
      case ir::DeclKind::param: return name(*decl.symbol, param(decl));
      case ir::DeclKind::let: return name(*decl.symbol, value(decl.value));
      case ir::DeclKind::require:
        return call_.require(value(decl.value), decl.text, decl.failure,
                             "give inputs and attributes that meet this requirement.");
      case ir::DeclKind::buffer: return bind(*decl.symbol, buffer(decl));
      case ir::DeclKind::view: {
        const ir::Symbol& view = *decl.symbol;
        const Layout layout{values(view.strides), view.offset ? value(view.offset) : Expr(0)};
        const View seen = View(arrays_.at(view.base.get())).retype(view.type, values(view.dims), layout);
        const std::optional<Array>& array = ViewAccess::array(seen);
        return bind(view, array ? *array : stored(view.name, seen));
      }
    }
  }

  void bind(const ir::Symbol& symbol, const Array& array) {
    arrays_.emplace(&symbol, array);
    symbols_.emplace(&symbol, detail::symbol_of(array));
  }

  Array stored(const std::string& name, const View& view) {
    Array array = builder_.scratch(name, view.dtype(), view.shape());
    copy(call_, view, array);
    return array;
  }

  Array buffer(const ir::Decl& decl) {
    const ir::Symbol& symbol = *decl.symbol;
    TensorType type{symbol.type};
    for (const Expr& dim : values(symbol.dims)) type.shape.push_back(cast(u32, dim));
    std::optional<View> contents;
    if (const auto input = names_.inputs.find(symbol.name); input != names_.inputs.end()) {
      call_.expect_shape(input->second, type.shape, "its declaration in the program");
      contents = call_.input(input->second);
      type.shape = contents->shape();
      if (symbol.access == BufferAccess::read) {
        const std::optional<Array>& array = ViewAccess::array(*contents);
        const auto is_its_view = [&](const ir::Decl& other) {
          return other.symbol && other.symbol->base == decl.symbol;
        };
        const bool serves = contents->is_dense() || std::ranges::none_of(module_.decls, is_its_view);
        return array && serves ? *array : stored(symbol.name, *contents);
      }
    } else if (decl.value) {
      // A buffer's own fill would be made once for all the layers of a graph that share this one's kernels.
      contents = View(type, [fill = value(decl.value)](const Dims&) { return fill; });
    }
    std::optional<Sink> sink;
    if (const auto output = names_.outputs.find(symbol.name); output != names_.outputs.end())
      sink = call_.output(output->second, type);
    const std::optional<Array> own = sink && sink->is_dense() ? ViewAccess::array(*sink) : std::nullopt;
    Array array = own ? *own : builder_.scratch(symbol.name, type.dtype, type.shape);
    if (contents) copy(call_, *contents, array);
    if (sink && !own) results_.emplace_back(array, *sink);
    return array;
  }

  ir::Span moved(ir::Span where) const {
    if (where.line != 0) where.file += first_file_;
    return where;
  }

  ir::Expr spliced(const ir::Expr& root) const {
    return ir::rewrite_expr(root, [&](const ir::Expr& old) {
      if (const auto uniform = uniforms_.find(old->symbol.get()); uniform != uniforms_.end())
        return detail::node_of(uniform->second);
      ir::Node node = *old;
      node.where = moved(node.where);
      if (node.symbol) node.symbol = symbols_.at(node.symbol.get());
      return ir::Expr(std::move(node));
    });
  }

  ir::Block spliced(const ir::Block& block) {
    ir::Block result;
    for (const ir::Stmt& old : block) {
      ir::Stmt stmt{old.kind, moved(old.where), {}, {}, {}, old.text, old.compound, old.hint, old.fault};
      for (const ir::Expr& expr : old.exprs) stmt.exprs.push_back(spliced(expr));
      if (old.declares()) {
        ir::Symbol symbol = *old.symbol;
        symbol.where = moved(symbol.where);
        symbols_[old.symbol.get()] = ir::make_symbol(std::move(symbol));
      }
      if (old.symbol) stmt.symbol = symbols_.at(old.symbol.get());
      for (const ir::Block& nested : old.blocks) stmt.blocks.push_back(spliced(nested));
      result.push_back(std::move(stmt));
    }
    return result;
  }

  const OpCall& call_;
  Builder& builder_;
  const ir::Module& module_;
  const Interface& names_;
  std::uint32_t first_file_;
  // By the program's symbol.
  std::unordered_map<const ir::Symbol*, Expr> uniforms_;
  std::unordered_map<const ir::Symbol*, Array> arrays_;
  std::unordered_map<const ir::Symbol*, ir::SymbolRef> symbols_;
  std::vector<std::pair<Array, Sink>> results_;
};

}  // namespace

void splice(const OpCall& call, const Program& program, const Interface& names) {
  Splicer(call, ir::module_of(program), names).run();
}

}  // namespace kiln::ops
