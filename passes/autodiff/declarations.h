#pragma once

#include <map>

#include "ir/core/module.h"
#include "passes/support/flat_views.h"

namespace kiln::autodiff {

/// What a gradient declares outside its kernels.
class Declarations {
 public:
  /// `forward` has the names that are taken.
  explicit Declarations(const ir::Module& forward) : names_(forward) {}

  std::string fresh_name(const std::string& stem) { return names_.take(stem); }
  /// One of the buffer's shape, under exactly this name.
  ir::SymbolRef buffer_like(const ir::Symbol& buffer, const std::string& name, DType type,
                            BufferAccess access, const ir::Expr& fill = {});
  /// `array`, which is a buffer or a view, as it would be of another buffer of that shape.
  ir::SymbolRef over(const ir::SymbolRef& array, const ir::SymbolRef& buffer);
  /// An atom that has this value, which only params decide.
  ir::Expr uniform(const std::string& stem, const ir::Expr& value);
  /// The param that bounds the loops whose length nothing else does.
  ir::Expr max_trips();
  /// A kernel that converts each element of one buffer into another of its shape.
  ir::Kernel copy(const ir::SymbolRef& from, const ir::SymbolRef& to);

  std::vector<ir::Decl> decls;

 private:
  passes::FreshNames names_;
  std::map<std::pair<const ir::Symbol*, const ir::Symbol*>, ir::SymbolRef> views_;
  std::map<std::string, ir::Expr> uniforms_;  ///< By the text of their values.
  ir::Expr max_trips_;
};

}  // namespace kiln::autodiff
