// A SPIR-V module as text that people read: assembly, and shading languages by way of SPIRV-Cross.

#include <sstream>

#include <fmt/core.h>
#include <spirv_cross/spirv_hlsl.hpp>
#include <spirv_cross/spirv_msl.hpp>

#include "backends/backends.h"
#include "backends/spirv/excerpt.h"
#include "backends/spirv/instructions.h"
#include "backends/spirv/shader.h"

namespace kiln::spirv {

namespace {

/// Nobody runs it, so it works around no driver.
Shader readable(const Program& program, const CompileOptions& options) {
  return compile(ir::module_of(program), options, {.bugs = {}});
}

/// Words of HLSL or MSL that SPIRV-Cross does not know to avoid. A type's may end in its sizes, as `float4x4`
/// does.
bool is_taken(std::string_view name) {
  constexpr std::string_view words =
      " bool char short int long uchar ushort uint ulong dword half float double asfloat asint asuint "
      "asdouble cbuffer tbuffer"
      " groupshared register packoffset numthreads linear centroid nointerpolation point line lineadj "
      "triangle triangleadj"
      " matrix vector string texture sampler technique pass compile export snorm unorm mad rsqrt countbits "
      "firstbithigh ";
  const std::string stem(name.substr(0, name.find_first_of("0123456789")));
  return words.find(" " + stem + " ") != std::string_view::npos;
}

/// SPIRV-Cross would put a value that is used once into its user, and lose its name.
template <class Compiler>
class KeepingNames : public Compiler {
 public:
  explicit KeepingNames(const std::vector<std::uint32_t>& words) : Compiler(words) {
    for (auto& [id, meta] : this->ir.meta) {
      if (is_taken(meta.decoration.alias)) meta.decoration.alias += '_';
      if (!meta.decoration.alias.empty() && this->ir.ids[id].empty()) this->forced_temporaries.insert(id);
    }
  }
};

/// Turns each `#line N "file"` into a comment on the statements under it.
std::string with_comments(const std::string& code, const SourceLines& lines, std::string_view entry) {
  std::string text, pending, last;
  std::istringstream in(code);
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with("#line ")) {
      const std::size_t quote = line.find('"');
      pending = lines.comment(entry, line.substr(quote + 1, line.size() - quote - 2),
                              static_cast<std::uint32_t>(std::stoul(line.substr(6))));
    } else if (!line.starts_with("#extension GL_GOOGLE_cpp_style_line_directive")) {
      const std::size_t indent = line.find_first_not_of(' ');
      if (pending != last && indent != std::string::npos && line[indent] != '{' && line[indent] != '}')
        text += fmt::format("{}// {}\n", line.substr(0, indent), last = pending);
      text += line + '\n';
    }
  }
  return text;
}

template <class Compiler>
std::string decompile(const Shader& shader, std::string_view language,
                      const std::function<void(Compiler&)>& configure) try {
  const std::map<std::string, Excerpt> excerpts = excerpts_of(shader.words);
  std::string text;
  for (const ir::KernelPlan& kernel : shader.plan.kernels) {
    if (shader.plan.kernels.size() > 1) text += fmt::format("// Entry point {}\n", kernel.entry);
    KeepingNames<Compiler> compiler(copy_excerpt(shader.words, excerpts.at(kernel.entry)));
    compiler.set_enabled_interface_variables(compiler.get_active_interface_variables());
    spirv_cross::CompilerGLSL::Options options = compiler.get_common_options();
    options.emit_line_directives = true;
    compiler.set_common_options(options);
    configure(compiler);
    text += with_comments(compiler.compile(), *shader.lines, kernel.entry);
  }
  return text;
} catch (const spirv_cross::CompilerError& error) {
  throw Error(ErrorCode::unsupported,
              fmt::format("SPIRV-Cross cannot write this program as {}: {}", language, error.what()),
              "read it as `spirv-asm`.");
}

void refuse(const Shader& shader, std::initializer_list<Feature> features, const char* message,
            const char* fix) {
  for (const Feature feature : features) {
    if (shader.interface.features.contains(feature)) throw Error(ErrorCode::unsupported, message, fix);
  }
}

}  // namespace

std::string to_asm(const Program& program, const CompileOptions& options) {
  const Shader shader = readable(program, options);
  Listing listing(shader.words);
  std::map<std::uint32_t, std::string> strings;  // Of files and of entry points.
  std::vector<std::string> comments;
  std::string_view entry;
  for (const auto& [opcode, operands] : listing.instructions) {
    if (opcode == spv::OpString) strings.emplace(operands[0], reinterpret_cast<const char*>(&operands[1]));
    if (opcode == spv::OpEntryPoint)
      strings.emplace(operands[1], reinterpret_cast<const char*>(&operands[2]));
    if (opcode == spv::OpFunction) entry = strings.at(operands[1]);
    if (opcode == spv::OpLine)
      comments.push_back(shader.lines->comment(entry, strings.at(operands[0]), operands[1]));
  }
  std::string text;
  auto comment = comments.begin();
  std::istringstream in(disassemble(shader.words));
  for (std::string line; std::getline(in, line);) {
    const bool is_place = line.substr(line.find_first_not_of(' ')).starts_with("OpLine ");
    text += is_place ? fmt::format("{}  ; {}\n", line, *comment++) : line + '\n';
  }
  return text;
}

std::string to_glsl(const Program& program, const CompileOptions& options) {
  return decompile<spirv_cross::CompilerGLSL>(readable(program, options), "GLSL", [](auto& compiler) {
    auto glsl = compiler.get_common_options();
    glsl.version = 450;
    glsl.vulkan_semantics = true;
    compiler.set_common_options(glsl);
  });
}

std::string to_hlsl(const Program& program, const CompileOptions& options) {
  const Shader shader = readable(program, options);
  refuse(shader, {Feature::int8, Feature::storage8}, "HLSL has no 8-bit types",
         "pack the bytes into u32 elements, or read the program as `glsl`.");
  return decompile<spirv_cross::CompilerHLSL>(shader, "HLSL", [&](auto& compiler) {
    auto hlsl = compiler.get_hlsl_options();
    const std::set<Feature>& used = shader.interface.features;
    hlsl.enable_16bit_types = used.contains(Feature::int16) || used.contains(Feature::storage16);
    const bool is_wide = used.contains(Feature::int64) || used.contains(Feature::float64);
    hlsl.shader_model = hlsl.enable_16bit_types || is_wide ? 62 : 60;
    compiler.set_hlsl_options(hlsl);
  });
}

std::string to_msl(const Program& program, const CompileOptions& options) {
  const Shader shader = readable(program, options);
  refuse(shader, {Feature::float64}, "Metal has no f64", "compute in f32, or read the program as `glsl`.");
  return decompile<spirv_cross::CompilerMSL>(shader, "MSL", [](auto& compiler) {
    auto msl = compiler.get_msl_options();
    msl.set_msl_version(2, 3);
    compiler.set_msl_options(msl);
  });
}

}  // namespace kiln::spirv
