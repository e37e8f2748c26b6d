#include <string>
#include <unordered_map>
#include <unordered_set>

#include "ir/builder/recording.h"
#include "ir/core/names.h"

namespace kiln::detail {

namespace {

class Names {
 public:
  /// `outer` holds names that these must not hide.
  explicit Names(const Names* outer = nullptr) : outer_(outer) {}

  /// The first to ask for a name keeps it, so a suffix never takes a name that someone chose.
  void settle(const std::vector<std::string*>& names) {
    std::vector<std::string*> losers;
    for (std::string* name : names) {
      if (!take(*name)) losers.push_back(name);
    }
    for (std::string* name : losers) {
      const std::string stem = name->empty() ? "t" : *name + "_";
      std::size_t& suffix = suffixes_[stem];
      do {
        *name = stem + std::to_string(++suffix);
      } while (!take(*name));
    }
  }

 private:
  bool take(const std::string& name) {
    if (!ir::is_buffer_name(name) || (outer_ != nullptr && outer_->taken_.contains(name))) return false;
    return taken_.insert(name).second;
  }

  const Names* outer_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, std::size_t> suffixes_;
};

}  // namespace

bool is_bound_by_name(const ir::Decl& decl) {
  return decl.kind == ir::DeclKind::param ||
         (decl.kind == ir::DeclKind::buffer && decl.symbol->access != BufferAccess::scratch);
}

void make_names_unique(ir::Module& module) {
  std::vector<std::string*> declared;
  for (const bool bound : {true, false}) {
    for (const ir::Decl& decl : module.decls) {
      if (decl.symbol && is_bound_by_name(decl) == bound) declared.push_back(&edit(decl.symbol).name);
    }
  }
  Names outer;
  outer.settle(declared);

  std::vector<std::string*> kernels;
  for (ir::Kernel& kernel : module.kernels) {
    kernels.push_back(&kernel.name);
    std::vector<std::string*> locals;
    ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
      if (stmt.declares()) locals.push_back(&edit(stmt.symbol).name);
    });
    Names(&outer).settle(locals);
  }
  Names().settle(kernels);
}

}  // namespace kiln::detail
