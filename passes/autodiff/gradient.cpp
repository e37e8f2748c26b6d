// The gradient of a whole program. Its kernels run forwards, as far as any reverse needs them, and then their
// reverses run, the last first. A kernel that writes a buffer gets a copy of its own, so that each reverse
// finds the buffers as its kernel did; `prune` removes the copies that nothing reads.

#include <kiln/gradient.h>

#include <algorithm>
#include <deque>
#include <ranges>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/rewriter.h"
#include "ir/core/validate.h"
#include "ir/support/float_mode.h"
#include "ir/support/messages.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/prune.h"
#include "passes/autodiff/reverse.h"
#include "passes/autodiff/tidy.h"
#include "passes/passes.h"

namespace kiln {

namespace autodiff {

using namespace ir;

namespace {

bool is_input(const Symbol& buffer) {
  return buffer.access == BufferAccess::read || buffer.access == BufferAccess::read_write;
}
bool is_result(const Symbol& buffer) {
  return buffer.access == BufferAccess::write || buffer.access == BufferAccess::read_write;
}

Symbols wanted_inputs(const Module& module, const std::vector<std::string>& names) {
  std::vector<std::string> known;
  Symbols wanted;
  for (const SymbolRef& buffer : module.buffers()) {
    if (!is_input(*buffer) || !is_float(buffer->type)) continue;
    known.push_back(buffer->name);
    if (names.empty() || std::ranges::count(names, buffer->name) > 0) wanted.insert(buffer.get());
  }
  if (known.empty())
    throw Error(ErrorCode::invalid_program,
                "program " + module.name + " has no float input, and so no gradient",
                "declare what it should vary with as a `read` buffer of floats.");
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    const Decl* decl = module.find(name);
    throw Error(ErrorCode::unknown_name,
                fmt::format("program {} has no float input {}", module.name, in_quotes(name)),
                decl != nullptr && decl->kind == DeclKind::param
                    ? "a param has no gradient: make it a buffer, such as `read f32[]`."
                    : suggest(name, known));
  }
  return wanted;
}

Symbols float_results(const Module& module) {
  Symbols results;
  for (const SymbolRef& buffer : module.buffers()) {
    if (is_result(*buffer) && is_float(buffer->type)) results.insert(buffer.get());
  }
  if (results.empty())
    throw Error(ErrorCode::invalid_program,
                "program " + module.name + " has no float result, and so no gradient",
                "have it write a buffer of floats.");
  return results;
}

class Derivation {
 public:
  Derivation(const Module& prepared, const GradientOptions& options)
      : forward_(prepared),
        wanted_(wanted_inputs(prepared, options.wrt)),
        results_(float_results(prepared)),
        active_(find_active(prepared, wanted_, results_)),
        declarations_(prepared),
        reversal_{prepared, active_, declarations_} {
    for (const Kernel& kernel : prepared.kernels)
      owners_.push_back(find_owners(prepared, outlines_.emplace_back(kernel), active_));
  }

  Module run() && {
    declare_interface();
    for (const SymbolRef& buffer : forward_.buffers()) {
      if (active_.contains(buffer.get()) || given_.contains(buffer.get())) find_adjoint(*buffer);
    }
    std::vector<Buffers> starts;
    for (const Kernel& kernel : forward_.kernels) {
      starts.push_back(reversal_.primals);
      copy_what_is_written(kernel);
      Renamer renamer;
      each_buffer(kernel, [&](const SymbolRef& array, bool) {
        renamer.rename(array, declarations_.over(array, reversal_.primals.at(&array->root())));
      });
      kernels_.push_back(renamer.run({{}, {}, {}, {kernel}}).kernels[0]);
    }
    for (std::size_t i = starts.size(); i-- > 0;) {
      const Kernel& kernel = forward_.kernels[i];
      reversal_.primals = std::move(starts[i]);
      copy_what_is_written(kernel);
      kernels_.push_back({declarations_.fresh_name(kernel.name + "_backward"), kernel.where, kernel.workgroup,
                          kernel.groups, reverse_kernel(reversal_, outlines_[i], owners_[i])});
    }
    kernels_.insert(kernels_.end(), last_.begin(), last_.end());
    return without_waste();
  }

 private:
  using Buffers = std::unordered_map<const Symbol*, SymbolRef>;

  static void each_buffer(const Kernel& kernel,
                          const std::function<void(const SymbolRef& array, bool writes)>& visit) {
    walk(kernel.body, [&](const Stmt& stmt) {
      if (const SymbolRef array = accessed(stmt); array && array->root().kind == SymbolKind::buffer)
        visit(array, is_write(stmt));
    });
  }

  /// The params, the inputs, and each grad_NAME.
  void declare_interface() {
    for (const Decl& decl : forward_.decls) {
      const bool is_written =
          decl.symbol && decl.symbol->is_array() && decl.symbol->access != BufferAccess::read;
      if (!is_written) declarations_.decls.push_back(decl);
      if (decl.kind != DeclKind::buffer) continue;
      const Symbol& buffer = *decl.symbol;
      if (!is_written) {
        reversal_.primals[&buffer] = decl.symbol;
      } else if (is_input(buffer)) {
        reversal_.primals[&buffer] =
            declarations_.buffer_like(buffer, buffer.name, buffer.type, BufferAccess::read);
      } else {
        // A checkpoint may read an element that has not been written.
        fills_[&buffer] = decl.value ? decl.value : constant(buffer.type, 0);
        untouched_.insert(
            (reversal_.primals[&buffer] = scratch_like(buffer, buffer.name, buffer.type, fills_[&buffer]))
                .get());
      }
    }
    for (const bool outputs : {false, true}) {
      for (const SymbolRef& buffer : forward_.buffers()) {
        const bool takes = results_.contains(buffer.get()), gives = wanted_.contains(buffer.get());
        if (outputs ? !gives || takes : !takes) continue;
        const BufferAccess access = !gives  ? BufferAccess::read
                                    : takes ? BufferAccess::read_write
                                            : BufferAccess::write;
        given_[buffer.get()] = declarations_.buffer_like(*buffer, gradient_name(*buffer), buffer->type,
                                                         access, takes ? Expr() : constant(buffer->type, 0));
      }
    }
  }

  std::string gradient_name(const Symbol& buffer) {
    std::string name = "grad_" + buffer.name;
    declarations_.fresh_name(name);
    const Decl* taken = forward_.find(name);
    if (taken == nullptr || (taken->symbol->is_array() && !is_input(taken->symbol->root()))) return name;
    refuse(forward_, taken->symbol->where,
           fmt::format("`{}` is the name for the gradient of `{}`", name, buffer.name),
           "rename one of the two.");
  }

  SymbolRef scratch_like(const Symbol& buffer, const std::string& stem, DType type, const Expr& fill = {}) {
    return declarations_.buffer_like(buffer, declarations_.fresh_name(stem), type, BufferAccess::scratch,
                                     fill);
  }

  /// Whether the reverse need never change the gradient of this result.
  bool is_written_once(const Symbol& buffer) const {
    std::size_t writers = 0;
    bool only_adds = true, is_once = true;
    for (std::size_t i = 0; i < forward_.kernels.size(); ++i) {
      std::vector<const Stmt*> accesses;
      walk(forward_.kernels[i].body, [&](const Stmt& stmt) {
        if (accessed(stmt) && &accessed(stmt)->root() == &buffer) accesses.push_back(&stmt);
      });
      if (accesses.empty()) continue;
      only_adds = only_adds && std::ranges::all_of(accesses, [](const Stmt* access) {
                    return access->kind == StmtKind::evaluate;
                  });
      is_once = is_once && ++writers == 1 && stores_once(outlines_[i], owners_[i], accesses);
    }
    return only_adds || is_once;
  }

  void find_adjoint(const Symbol& buffer) {
    const SymbolRef given = given_.contains(&buffer) ? given_.at(&buffer) : nullptr;
    const DType type = adjoint_type(buffer.type);
    SymbolRef& adjoint = reversal_.adjoints[&buffer] = given;
    if (!active_.contains(&buffer)) return;
    if (given && given->access == BufferAccess::read && is_written_once(buffer))
      return void(reversal_.fixed.insert(&buffer));
    if (given && given->access != BufferAccess::read && given->type == type) return;
    const bool is_taken = given && given->access != BufferAccess::write;
    adjoint = scratch_like(buffer, "d_" + buffer.name, type, is_taken ? Expr() : constant(type, 0));
    if (is_taken) kernels_.push_back(declarations_.copy(given, adjoint));
    if (given && given->access != BufferAccess::read) last_.push_back(declarations_.copy(adjoint, given));
  }

  void copy_what_is_written(const Kernel& kernel) {
    Symbols seen;
    each_buffer(kernel, [&](const SymbolRef& array, bool writes) {
      const Symbol& buffer = array->root();
      if (!writes || !seen.insert(&buffer).second) return;
      SymbolRef& contents = reversal_.primals.at(&buffer);
      const bool is_untouched = untouched_.contains(contents.get());
      const SymbolRef own =
          scratch_like(buffer, buffer.name, buffer.type, is_untouched ? fills_.at(&buffer) : Expr());
      if (!is_untouched) kernels_.push_back(declarations_.copy(contents, own));
      contents = own;
    });
  }

  /// Leaves out the kernels and the declarations that no gradient depends on.
  Module without_waste() {
    Module result{forward_.name + "_backward", forward_.sources};
    Symbols observed;
    for (const auto& [buffer, given] : given_) observed.insert(given.get());
    for (Kernel& kernel : std::views::reverse(kernels_)) {
      for (const Symbol* read : prune(kernel.body, observed)) {
        if (read->kind == SymbolKind::buffer) observed.insert(read);
      }
      bool writes = false;
      each_buffer(kernel, [&](const SymbolRef&, bool is_write) { writes = writes || is_write; });
      if (writes) result.kernels.insert(result.kernels.begin(), std::move(kernel));
    }
    result.decls = declarations_.decls;
    result = passes::fold(forward_stores(passes::fold(result)));

    Symbols used;
    const auto use = [&](const Expr& root) {
      for (const Expr& node : root ? post_order(root) : std::vector<Expr>()) used.insert(node->symbol.get());
    };
    for (const Kernel& kernel : result.kernels) {
      std::ranges::for_each(kernel.groups, use);
      walk(kernel.body, [&](const Stmt& stmt) {
        used.insert(stmt.symbol.get());
        std::ranges::for_each(stmt.exprs, use);
      });
    }
    result.decls.clear();
    for (const Decl& decl : std::views::reverse(declarations_.decls)) {
      const bool is_own =
          decl.symbol && (decl.symbol->access == BufferAccess::scratch ||
                          (decl.kind != DeclKind::buffer && forward_.find(decl.symbol->name) == nullptr));
      if (is_own && !used.contains(decl.symbol.get())) continue;
      result.decls.push_back(decl);
      use(decl.value);
      if (!decl.symbol) continue;
      used.insert(decl.symbol->base.get());
      std::ranges::for_each(decl.symbol->dims, use);
    }
    std::ranges::reverse(result.decls);
    return result;
  }

  const Module& forward_;
  Symbols wanted_, results_, active_;
  std::deque<Outline> outlines_;
  std::vector<Owners> owners_;
  Declarations declarations_;
  Reversal reversal_;
  Buffers given_;  ///< By the forward's buffer, its grad_NAME.
  std::unordered_map<const Symbol*, Expr> fills_;
  Symbols untouched_;  ///< The copies that hold only those.
  std::vector<Kernel> kernels_, last_;
};

}  // namespace

}  // namespace autodiff

Program gradient(const Program& program, const GradientOptions& options) {
  const ir::DefaultFloatMode mode;
  ir::Module module =
      passes::expand_tiles(ir::module_of(program), Target::vulkan(), passes::MatrixUnits::none);
  for (const auto pass : {autodiff::remove_regions, passes::normalize_for_gradient, passes::remove_asserts,
                          passes::structure_exits, passes::fold, autodiff::forward_stores, passes::fold})
    module = pass(module);
  ir::Module derived = autodiff::rebuild_expressions(autodiff::Derivation(module, options).run());
  ir::validate(derived, ir::Origin::text);
  return ir::to_program(std::move(derived));
}

}  // namespace kiln
