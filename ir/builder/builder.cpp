// The declarations of a program.

#include <kiln/builder.h>

#include <fmt/core.h>

#include "ir/builder/call.h"
#include "ir/core/reject.h"
#include "ir/core/typing.h"
#include "ir/core/validate.h"
#include "ir/support/float_mode.h"

namespace kiln {

using detail::Build;
using detail::Call;
using ir::DeclKind;
using ir::SymbolKind;

namespace {

/// Adds the declaration of `symbol`, whose value, default or fill is `value` if that is given.
ir::SymbolRef declare(Call& call, DeclKind kind, ir::Symbol symbol, const Operand& value = {}) {
  detail::Recorder& recorder = *call.recorder();
  recorder.expect_outside_kernels(ir::in_quotes(symbol.name), call.where());
  symbol.where = call.span();
  (symbol.is_array() ? ir::check_buffer_name : ir::check_name)(recorder.module(), symbol.name, symbol.where);
  ir::Decl decl{kind, symbol.where, ir::make_symbol(std::move(symbol))};
  if (Build::is_given(value)) decl.value = call.typed(Build::value(value), decl.symbol->type);
  ir::check_declaration(recorder.module(), decl);
  if (detail::is_bound_by_name(decl)) recorder.claim_name(decl.symbol);
  recorder.add(decl);
  return decl.symbol;
}

Expr declare_uniform(Call call, DeclKind kind, const std::string& name, DType type, const Operand& value) {
  return call.wrap(ir::ref(declare(call, kind, {SymbolKind::uniform, name, type}, value), call.span()));
}

Array declare_buffer(Call call, BufferAccess access, const std::string& name, DType type, const Dims& shape,
                     const Operand& fill = {}, bool is_constant = false) {
  ir::Symbol buffer{SymbolKind::buffer, name, type, {}, call.typed_each(shape), access};
  buffer.is_constant = is_constant;
  const ir::SymbolRef symbol = declare(call, DeclKind::buffer, std::move(buffer), fill);
  return Build::handle<Array>({call.recorder(), symbol, 0, shape});
}

ir::Kernel kernel_header(Call& call, const std::string& name, const Grid& grid) {
  ir::Kernel kernel{name, call.span()};
  ir::check_name(call.recorder()->module(), name, kernel.where);
  for (const Dims* sizes : {&grid.workgroup, &grid.groups}) {
    if (!sizes->empty() && sizes->size() <= 3) continue;
    call.fail(ErrorCode::invalid_program,
              fmt::format("`{}` needs one to three sizes, but has {}",
                          sizes == &grid.groups ? "groups" : "workgroup", sizes->size()),
              "give both, as in {.workgroup = {64}, .groups = {ceil_div(n, 64)}}.");
  }
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (axis < grid.workgroup.size()) {
      kernel.workgroup[axis] = constant_size(call, grid.workgroup[axis], "a workgroup's size");
    }
    kernel.groups[axis] = call.typed(axis < grid.groups.size() ? grid.groups[axis] : 1);
    ir::check_integer(call.recorder()->module(), kernel.groups[axis], "a group count");
  }
  return kernel;
}

void in_regions(Kernel& kernel, std::span<const std::string> names, const std::function<void(Kernel&)>& body,
                const Site& site) {
  if (!body) return;
  if (names.empty()) return body(kernel);
  kernel.region(names.front(), [&] { in_regions(kernel, names.subspan(1), body, site); }, site);
}

}  // namespace

Array detail::declare_view(const std::string& name, DType type, const Dims& shape, const Array& buffer,
                           const Layout& layout, Call call) {
  const ir::SymbolRef base = call.take(Build::storage(buffer));
  ir::Symbol view{SymbolKind::view, name, type, {}, call.typed_each(shape), base->access, base};
  view.strides = call.typed_each(layout.strides);
  view.offset = call.typed(layout.offset);
  if (const std::optional<Scalar> offset = as_constant(view.offset);
      offset && is_integer(offset->type()) && offset->bits() == 0) {
    view.offset = {};
  }
  return Build::handle<Array>({call.recorder(), declare(call, DeclKind::view, std::move(view)), 0, shape});
}

Builder::Builder(const std::string& name, const Site& site)
    : recorder_(std::make_shared<detail::Recorder>(name)) {
  const ir::Span where = recorder_->span(Build::where(site));
  ir::check_name(recorder_->module(), name, where);
}

Expr Builder::param(const std::string& name, DType type, const Site& site) {
  return declare_uniform(Call(Build::where(site), recorder_), DeclKind::param, name, type, {});
}

Expr Builder::param(const std::string& name, DType type, const Operand& default_value) {
  return declare_uniform(Call(Build::where(default_value), recorder_), DeclKind::param, name, type,
                         default_value);
}

Expr Builder::let(const std::string& name, const Operand& value) {
  Call call(Build::where(value), recorder_);
  return declare_uniform(call, DeclKind::let, name, call.common_type({&Build::value(value), 1}), value);
}

void Builder::require(const Operand& condition, const std::string& message, ErrorCode code) {
  Call call(Build::where(condition), recorder_);
  recorder_->expect_outside_kernels("a requirement", call.where());
  recorder_->add(ir::Decl{
      DeclKind::require, call.span(), {}, call.typed(Build::value(condition), boolean), message, code});
}

Array Builder::read(const std::string& name, DType type, const Dims& shape, const Site& site) {
  return declare_buffer(Call(Build::where(site), recorder_), BufferAccess::read, name, type, shape);
}

Array Builder::read_constant(const std::string& name, DType type, const Dims& shape, const Site& site) {
  return declare_buffer(Call(Build::where(site), recorder_), BufferAccess::read, name, type, shape, {}, true);
}

Array Builder::read_write(const std::string& name, DType type, const Dims& shape, const Site& site) {
  return declare_buffer(Call(Build::where(site), recorder_), BufferAccess::read_write, name, type, shape);
}

Array Builder::write(const std::string& name, DType type, const Dims& shape, const Operand& fill,
                     const Site& site) {
  return declare_buffer(Call(Build::where(site), recorder_), BufferAccess::write, name, type, shape, fill);
}

Array Builder::scratch(const std::string& name, DType type, const Dims& shape, const Operand& fill,
                       const Site& site) {
  return declare_buffer(Call(Build::where(site), recorder_), BufferAccess::scratch, name, type, shape, fill);
}

Array Builder::view(const std::string& name, DType type, const Dims& shape, const Array& buffer,
                    const Layout& layout, const Site& site) {
  return declare_view(name, type, shape, buffer, layout, Call(Build::where(site), recorder_));
}

void Builder::kernel(const std::string& name, const Grid& grid, const std::function<void(Kernel&)>& body,
                     const Site& site) {
  Call call(Build::where(site), recorder_);
  recorder_->expect_outside_kernels("the kernel " + ir::in_quotes(name), call.where());
  const std::vector<std::string> regions = recorder_->regions();
  recorder_->block(recorder_->add(kernel_header(call, name, grid)), [&] {
    Kernel kernel(recorder_);
    in_regions(kernel, regions, body, site);
  });
}

void Builder::region(const std::string& name, const std::function<void()>& kernels) {
  std::vector<std::string>& regions = recorder_->regions();
  regions.push_back(name);
  try {
    if (kernels) kernels();
  } catch (...) {
    regions.pop_back();
    throw;
  }
  regions.pop_back();
}

Program Builder::finish(const Site& site) {
  const ir::DefaultFloatMode mode;
  ir::Module module = recorder_->finish(Build::where(site));
  ir::validate(module);
  return ir::to_program(std::move(module));
}

}  // namespace kiln
