#include <kiln/export.h>

#include <list>

#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/export/files.h"
#include "ir/core/names.h"
#include "ir/files/new_folder.h"
#include "ir/launch/constants.h"
#include "ir/support/float_mode.h"
#include "ir/support/messages.h"
#include "ir/text/strings.h"

namespace kiln {

namespace {

exporting::Part compile(const ir::Module& module, std::string_view backend, const std::string& name,
                        const CompileOptions& options) {
  if (backend == "cpu") return cpu::to_export(module, options, name);
  if (backend == "cuda") return ptx::to_export(module, options);
  if (backend != "vulkan") {
    throw Error(ErrorCode::unknown_name, "there is no back end `" + std::string(backend) + "`",
                ir::suggest(backend, {"cpu", "vulkan", "cuda"}));
  }
  if (options.arch.empty() || options.arch.starts_with("vulkan,")) return spirv::to_export(module, options);
  throw Error(ErrorCode::usage, fmt::format("SPIR-V is for no one processor, such as `{}`", options.arch),
              "leave the processor out, or export for `cpu` or `cuda`.");
}

void check_name(const std::string& name, std::string_view backend) {
  if (name == "kiln_export" || name == fmt::format("kiln_export_{}", backend)) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("an export cannot be called `{}`: the types that all headers share start so", name),
        "give it another name, with `--name` or ExportOptions::name.");
  }
  constexpr std::size_t longest = 200;  // File systems allow 255 bytes.
  if (ir::is_identifier(name) && name.size() <= longest) return;
  throw Error(
      ErrorCode::invalid_argument,
      fmt::format("{} cannot be the name of an export", ir::to_string_literal(name.substr(0, longest))),
      fmt::format("give it a name (`--name`, or ExportOptions::name) of up to {} letters, digits and `_`, "
                  "that does not start with a digit.",
                  longest));
}

/// The contents of files, by their names.
using Files = std::vector<std::pair<std::string, std::string>>;

void add_export(Files& files, const Program& program, std::string_view backend, const std::string& name,
                const CompileOptions& options) {
  const exporting::Part part = compile(ir::module_of(program), backend, name, options);
  const exporting::SymbolicPlan symbolic = make_symbolic_plan(program, options.fixed, part);
  files.emplace_back(name + "." + part.extension, part.code);
  files.emplace_back(name + ".json", to_manifest(name, part, symbolic));
  files.emplace_back(name + ".h", to_header(name, part, symbolic));
}

/// With constant buffers there are two exports, even if no kernel runs once: which do depends on the tiling,
/// and the code that uses them should not.
Files files_of(const Program& program, std::string_view backend, const std::string& name,
               CompileOptions options) {
  Files files;
  if (program.constants().empty()) {
    add_export(files, program, backend, name, options);
    return files;
  }
  const std::string once = name + "_once";
  ir::ConstantSplit split = ir::split_constants(ir::module_of(program), options.fixed);
  std::erase_if(split.each.decls, [&](const ir::Decl& decl) {
    return decl.symbol && split.consumed.contains(&decl.symbol->root());
  });
  add_export(files, ir::to_program(std::move(split.each)), backend, name, options);
  options.fixed = ir::fixed_in(split.once, std::move(options.fixed));
  add_export(files, ir::to_program(std::move(split.once)), backend, once, options);
  return files;
}

}  // namespace

void export_program(const Program& program, std::string_view backend, const std::string& folder,
                    const ExportOptions& options) {
  const ir::DefaultFloatMode mode;
  const std::string name = options.name.empty() ? program.name() : options.name;
  check_name(name, backend);
  if (folder.empty()) {
    throw Error(ErrorCode::invalid_argument, "the folder to export to has no name", "name one, such as `.`.");
  }
  const Files files =
      files_of(ir::with_constants(program, options.compile.constant), backend, name, options.compile);

  ir::NewFolder new_folder;
  new_folder.make(folder);
  std::list<ir::OutputFile> drafts;
  for (const auto& [file_name, contents] : files) {
    ir::OutputFile& file = drafts.emplace_back(std::filesystem::path(folder) / file_name);
    file.write(contents);
    file.finish();
  }
  for (ir::OutputFile& file : drafts) file.commit();
  new_folder.keep();
}

}  // namespace kiln
