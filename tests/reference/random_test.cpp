// The generator of random programs itself, and the text form on what it generates.

#include <set>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>

#include "ir/core/module.h"
#include "tests/support/random_program.h"
#include "tests/support/shrink.h"

using namespace kiln;
using namespace kiln::test;

TEST_CASE("a random program means the same once printed and read back") {
  check_random_programs(200, [](const Trial& trial) {
    const std::string text = trial.program.to_text();
    const Program again = parse(text);
    CHECK_EQ(again.to_text(), text);
    return evaluate(again, trial.arguments);
  });
}

namespace {

using ir::Op;
using ir::StmtKind;

/// Counts the programs that have each feature.
class Census {
 public:
  void add(const ir::Module& module) {
    found_.clear();
    for (const ir::Decl& decl : module.decls) {
      if (decl.kind == ir::DeclKind::buffer) {
        note("buffer of {}", name_of(decl.symbol->type));
        note("buffer of rank {}", decl.symbol->dims.size());
        note("buffer with access {}", static_cast<int>(decl.symbol->access));
        if (!decl.symbol->constant_size()) note("size given at launch");
      } else if (decl.kind == ir::DeclKind::view) {
        if (decl.symbol->type != decl.symbol->base->type) note("view of another type");
        if (decl.symbol->offset) note("view with an offset");
        if (!decl.symbol->strides.empty() && decl.symbol->access != BufferAccess::read)
          note("strided view to store to");
      } else if (decl.kind == ir::DeclKind::param) {
        note("param of {}", name_of(decl.symbol->type));
      }
    }
    for (const ir::Kernel& kernel : module.kernels) {
      if (std::ranges::all_of(kernel.workgroup, [](std::uint32_t size) { return size > 1 && size % 2 == 1; }))
        note("workgroup odd in three dimensions");
      note("workgroup of {}", kernel.invocations());
      varying_.clear();
      add(kernel.body, false);
    }
    note("{} kernels", module.kernels.size());
    for (const std::string& feature : found_) ++counts_[feature];
  }

  template <class... Args>
  void expect(fmt::format_string<Args...> format, Args&&... args) {
    const std::string feature = fmt::format(format, std::forward<Args>(args)...);
    CHECK_MESSAGE(counts_[feature] > 0, feature);
  }

 private:
  template <class... Args>
  void note(fmt::format_string<Args...> format, Args&&... args) {
    found_.insert(fmt::format(format, std::forward<Args>(args)...));
  }

  /// `divergent` is under a condition that is computed from an invocation's id.
  void add(const ir::Block& block, bool divergent) {
    for (const ir::Stmt& stmt : block) {
      bool varies = false;
      ir::walk_exprs(stmt, [&](const ir::Expr& expr) {
        varies |= expr->op == Op::local_index || expr->op == Op::local_id || expr->op == Op::global_id ||
                  varying_.contains(expr->symbol.get());
        add(expr);
      });
      if (varies && stmt.declares()) varying_.insert(stmt.symbol.get());
      note("statement {}", static_cast<int>(stmt.kind));
      if (divergent) note("divergent statement {}", static_cast<int>(stmt.kind));
      if (stmt.is_loop() && varies) note("loop whose trips vary");
      if (stmt.is_loop() && ir::synchronizes(stmt)) note("loop that synchronizes");
      if (stmt.kind == StmtKind::for_) note("counter of {}", name_of(stmt.symbol->type));
      if (stmt.hint == ir::Hint::unroll) note("unrolled loop");
      if (stmt.compound) note("{}=", ir::info(*stmt.compound).name);
      if (stmt.declares() && stmt.symbol->is_array()) {
        const char* space = stmt.kind == StmtKind::shared ? "shared" : "private";
        note("{} array of {}", space, name_of(stmt.symbol->type));
        note("{} array of rank {}", space, stmt.symbol->dims.size());
      }
      for (const ir::Block& nested : stmt.blocks) add(nested, divergent || varies);
    }
  }

  void add(const ir::Expr& expr) {
    const DType operand = expr->args.empty() ? expr->type : expr->args.back()->type;
    const int op = static_cast<int>(expr->op);
    note("op {}", op);
    note("{} ({}) of {}", ir::info(expr->op).name, op,
         name_of(ir::is_collective(expr->op) ? expr->type : operand));
    if (expr->op == Op::cast) note("cast from {} to {}", name_of(operand), name_of(expr->type));
    if (expr->op == Op::load && !expr->args.empty()) note("index of {}", name_of(operand));
    if (ir::is_collective(expr->op) && expr->bits != 0) note("{} of a run", ir::info(expr->op).name);
    if (ir::is_atomic(expr->op) && expr->symbol->kind == ir::SymbolKind::shared_array) note("shared atomic");
    if (expr->op == Op::constant) note("{} {}", name_of(expr->type), ir::as_constant(expr)->to_string());
  }

  std::set<const ir::Symbol*> varying_;
  std::set<std::string> found_;
  std::map<std::string, int> counts_;
};

}  // namespace

TEST_CASE("random programs cover the language") {
  Census census;
  for (int seed = 0; seed < 3000; ++seed)
    census.add(ir::module_of(parse(without_marks(random_program(seed).marked_text))));

  constexpr std::array types = {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64};
  for (const ir::OpInfo& op : ir::all_ops()) {
    if (op.op >= ir::Op::tile_product) continue;  // Tiles have random programs of their own.
    census.expect("op {}", static_cast<int>(op.op));
    if (op.form == ir::Form::special || op.form == ir::Form::id) continue;
    for (const DType type : types) {
      if (op.accepts(type)) census.expect("{} ({}) of {}", op.name, static_cast<int>(op.op), name_of(type));
    }
    if (op.form == ir::Form::collective) census.expect("{} of a run", op.name);
  }
  for (const DType type : types) {
    for (const char* kind : {"buffer", "param", "shared array", "private array"})
      census.expect("{} of {}", kind, name_of(type));
    for (const DType to : types) {
      if (to != type) census.expect("cast from {} to {}", name_of(type), name_of(to));
    }
    if (!is_integer(type) || !is_arithmetic(type)) continue;
    for (const char* kind : {"index", "counter"}) census.expect("{} of {}", kind, name_of(type));
  }
  for (int kind = 0; kind <= static_cast<int>(StmtKind::region); ++kind) {
    if (kind != static_cast<int>(StmtKind::print)) census.expect("statement {}", kind);
  }
  for (const StmtKind kind : {StmtKind::break_, StmtKind::continue_, StmtKind::return_, StmtKind::for_,
                              StmtKind::while_, StmtKind::assign})
    census.expect("divergent statement {}", static_cast<int>(kind));
  for (int i = 0; i < 4; ++i) {
    census.expect("buffer with access {}", i);
    census.expect("buffer of rank {}", i);
  }
  for (const char* op : {"+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"}) census.expect("{}=", op);
  for (const char* feature : {"size given at launch",
                              "view of another type",
                              "view with an offset",
                              "strided view to store to",
                              "workgroup odd in three dimensions",
                              "workgroup of 1",
                              "workgroup of 1024",
                              "2 kernels",
                              "loop whose trips vary",
                              "loop that synchronizes",
                              "unrolled loop",
                              "shared array of rank 2",
                              "private array of rank 3",
                              "shared atomic",
                              "f32 nan",
                              "f32 inf",
                              "f32 -0.0",
                              "f32 1e-45",
                              "f64 -inf",
                              "f64 5e-324",
                              "i32 -2147483648",
                              "u32 4294967295",
                              "i64 -9223372036854775808",
                              "u64 18446744073709551615"})
    census.expect("{}", feature);
}

TEST_CASE("planted faults mostly happen") {
  std::map<ErrorCode, int> faults;
  constexpr int programs = 200;
  for (int seed = 0; seed < programs; ++seed) {
    const RandomProgram random = random_program(seed, {}, true);
    try {
      evaluate(parse(without_marks(random.marked_text)), random.arguments);
    } catch (const Error& error) {
      ++faults[error.code()];
    }
  }
  CHECK_GT(faults[ErrorCode::out_of_bounds], programs / 3);
  CHECK_GT(faults[ErrorCode::assertion], programs / 40);
  CHECK_EQ(faults.size(), 2);
}
