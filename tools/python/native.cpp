// Programs, ops, devices and errors.

#include <algorithm>
#include <mutex>

#include <kiln/kiln.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "backends/dump.h"
#include "ir/eval/arithmetic.h"
#include "ir/launch/constants.h"
#include "ir/runtime/binding.h"
#include "ir/runtime/driver.h"
#include "tools/python/native.h"

namespace kiln::python {

namespace {

using Strings = std::vector<std::string>;
using Results = std::vector<TensorMap::Entry>;

Results listed(const TensorMap& tensors) { return {tensors.begin(), tensors.end()}; }

/// Converted once, while the GIL is held.
struct Given {
  Arguments arguments;
};

/// Messages quote users' files, which need not be UTF-8.
nb::object decoded(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const Diagnostic& report = error.diagnostic();
    const nb::object type = nb::module_::import_("kiln._error").attr("Error");
    const nb::object value = type(name_of(report.code), decoded(report.message), decoded(report.fix),
                                  decoded(report.location.file), report.location.line, report.location.column,
                                  decoded(error.what()));
    PyErr_SetObject(type.ptr(), value.ptr());
  }
}

nb::object to_python(Scalar value) {
  if (value.type() == boolean) return nb::cast(value.bits() != 0);
  if (is_float(value.type())) return nb::cast(value.to_double());
  return is_signed(value.type()) ? nb::cast(value.to_int()) : nb::cast(value.bits());
}

/// Kiln's ops, and those that are added. An entry never moves.
class SharedRegistry {
 public:
  const OpDef& at(std::string_view id) {
    const std::scoped_lock lock(mutex_);
    return ops_.at(id);
  }
  Strings ids() {
    const std::scoped_lock lock(mutex_);
    return ops_.ids();
  }
  void add(const Program& program) {
    const std::scoped_lock lock(mutex_);
    ops_.add(program);
  }

 private:
  std::mutex mutex_;
  Registry ops_ = Registry::builtin();
};

SharedRegistry& registry() {
  static SharedRegistry shared;
  return shared;
}

Attributes to_attributes(const std::map<std::string, Attribute::Value>& values) {
  Attributes attributes;
  for (const auto& [name, value] : values)
    attributes.set(name, std::visit([](const auto& each) { return Attribute(each); }, value));
  return attributes;
}

using Tensors = std::map<std::string, Tensor>;

/// Nothing is added unless each fixture passes.
void add_op(const Program& program,
            const std::vector<std::tuple<Tensors, std::map<std::string, Attribute::Value>, Tensors>>& cases) {
  std::vector<Fixture> fixtures;
  for (const auto& [inputs, attributes, expected] : cases) {
    Fixture& fixture = fixtures.emplace_back(Fixture{.attributes = to_attributes(attributes)});
    for (const auto& [name, tensor] : inputs) fixture.inputs.set(name, tensor);
    for (const auto& [name, tensor] : expected) fixture.expected.set(name, tensor);
  }
  Registry trial;
  trial.add(program, fixtures);
  for (const std::string& id : trial.ids()) {
    if (!trial.at(id).fixtures.empty()) check(trial.at(id));
  }
  registry().add(program);
}

/// Of each buffer, given each param that has no default.
std::map<std::string, Shape> shapes(const Program& program, const CompileOptions& params) {
  const ir::Module& module = ir::module_of(program);
  std::map<const ir::Symbol*, ir::Expr> uniforms;
  const auto value = [&](const ir::Expr& root) {
    return ir::fold_constants(ir::rewrite_expr(root, [&](const ir::Expr& node) {
      return node->op == ir::Op::ref ? uniforms.at(node->symbol.get()) : node;
    }));
  };
  std::map<std::string, Shape> found;
  for (const ir::Decl& decl : module.decls) {
    if (!decl.symbol) continue;
    const std::string& name = decl.symbol->name;
    if (decl.kind == ir::DeclKind::buffer) {
      Shape& shape = found[name];
      for (const ir::Expr& dim : decl.symbol->dims)
        shape.push_back(as_constant(value(dim)).value_or(Scalar(0)).to_int());
    } else if (const auto given = params.fixed.find(name); given != params.fixed.end()) {
      uniforms[decl.symbol.get()] = ir::constant(ir::fit_param(module, name, given->second));
    } else if (decl.value) {
      uniforms[decl.symbol.get()] = value(decl.value);
    }
  }
  return found;
}

std::string_view access_name(BufferAccess access) {
  constexpr std::array names = {"read", "write", "read_write", "scratch"};
  return names.at(static_cast<std::size_t>(access));
}

/// "param", "buffer" or "view", and the type, of each name that a caller may give.
std::map<std::string, std::pair<std::string_view, std::string_view>> declarations(const Program& program) {
  std::map<std::string, std::pair<std::string_view, std::string_view>> found;
  for (const ir::Decl& decl : ir::module_of(program).decls) {
    if (decl.kind != ir::DeclKind::param && !(decl.symbol && decl.symbol->is_array())) continue;
    const char* kind = decl.kind == ir::DeclKind::param ? "param" : decl.symbol->base ? "view" : "buffer";
    found.emplace(decl.symbol->name, std::pair(kind, name_of(decl.symbol->type)));
  }
  return found;
}

EvaluateOptions interruptible(EvaluateOptions options) {
  options.progress = [](const EvaluateProgress&) {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  return options;
}

Results evaluate_interruptibly(const Program& program, const Given& given, int threads,
                               std::uint64_t max_steps, bool trap_nan, const Strings& keep) {
  return listed(evaluate(program, given.arguments, interruptible({threads, max_steps, trap_nan, keep})));
}

nb::tuple report_memory(const Program& program, const Given& given, const std::optional<Target>& joined_for,
                        std::uint64_t sample) {
  MemoryReport report;
  {
    const nb::gil_scoped_release released;
    report = memory_report(program, given.arguments, {joined_for, sample, interruptible({})});
  }
  nb::list accesses;
  for (const MemoryAccess& each : report.accesses) {
    accesses.append(nb::make_tuple(each.kernel, decoded(each.location.file), each.location.line, each.array,
                                   each.kind, each.requests, each.bytes, each.active_lanes,
                                   each.sectors_per_request, each.bank_conflict_ways, each.wasted, each.fix));
  }
  return nb::make_tuple(accesses, report.buffer_bytes, report.sector_bytes, report.shared_bytes, report.flops,
                        decoded(report.text));
}

void define_programs(nb::module_& module) {
  using Overrides = std::map<std::string, std::string>;
  nb::class_<Program>(module, "Program")
      .def_static(
          "parse",
          [](const std::string& text, const std::string& name, const Overrides& overrides,
             bool allow_imports) { return parse(text, {name, overrides, allow_imports}); },
          WithoutGil())
      .def_static("read",
                  [](const nb::bytes& path, const Overrides& overrides) {
                    const std::string name(path.c_str(), path.size());
                    const nb::gil_scoped_release released;
                    return read_kir(name, {.overrides = overrides});
                  })
      .def(
          "with_overrides",
          [](const Program& program, const Overrides& overrides) {
            const ir::Source& source = ir::module_of(program).sources.at(0);
            // If the text has imports, they were allowed.
            return parse(*source.text, {source.name, overrides, true});
          },
          WithoutGil())
      .def_prop_ro("name", &Program::name)
      .def("params",
           [](const Program& program) {
             nb::list params;
             for (const auto& [name, type, initial] : program.params())
               params.append(nb::make_tuple(name, name_of(type), initial ? to_python(*initial) : nb::none()));
             return params;
           })
      .def("buffers",
           [](const Program& program) {
             nb::list buffers;
             for (const auto& [name, type, access, dims] : program.buffers())
               buffers.append(nb::make_tuple(name, name_of(type), access_name(access), dims));
             return buffers;
           })
      .def(
          "gradient", [](const Program& program, const Strings& wrt) { return gradient(program, {wrt}); },
          WithoutGil())
      .def("constants", &Program::constants)
      .def(
          "with_constants",
          [](const Program& program, const Strings& names) { return ir::with_constants(program, names); },
          WithoutGil())
      .def("shapes", shapes)
      .def("declarations", declarations)
      .def("evaluate", evaluate_interruptibly, WithoutGil())
      .def("memory_report", report_memory, nb::arg(), nb::arg().none(), nb::arg())
      .def("dump",
           [](const Program& program, std::string_view format, std::string_view backend,
              const CompileOptions& options) {
             std::string text;
             {
               const nb::gil_scoped_release released;
               text = dumps::emitter_for(format, backend).emit(program, options);
             }
             return nb::bytes(text.data(), text.size());
           })
      .def("export", [](const Program& program, std::string_view backend, const nb::bytes& folder,
                        const std::string& name, const CompileOptions& options) {
        const std::string path(folder.c_str(), folder.size());
        const nb::gil_scoped_release released;
        export_program(program, backend, path, {name, options});
      });

  nb::class_<Given>(module, "Arguments")
      .def("__init__",
           [](Given* self, const nb::dict& values) {
             Given given;
             for (const auto& [name, value] : values) {
               given.arguments.push_back({nb::cast<std::string>(name), Scalar()});
               if (nb::isinstance<Tensor>(value)) {
                 given.arguments.back().value = nb::cast<Tensor>(value);
               } else {
                 given.arguments.back().value = to_scalar(value);
               }
             }
             new (self) Given(std::move(given));
           })
      .def("remove", [](Given& given, const Strings& names) {
        std::erase_if(given.arguments,
                      [&](const Argument& each) { return std::ranges::count(names, each.name) > 0; });
      });

  nb::class_<CompileOptions>(module, "CompileOptions")
      .def(
          "__init__",
          [](CompileOptions* self, const nb::dict& fixed, bool unchecked, const std::string& arch,
             bool line_info, bool exact, const std::optional<nb::bytes>& cache) {
            CompileOptions options{{}, unchecked, arch, line_info, exact};
            options.cache.folder =
                cache ? std::string(cache->c_str(), cache->size()) : default_cache_folder();
            for (const auto& [name, value] : fixed)
              options.fixed.emplace(nb::cast<std::string>(name), to_scalar(value));
            new (self) CompileOptions(std::move(options));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());

  nb::class_<Target>(module, "Target")
      .def_static("named", dumps::tiling_target)
      .def("__str__", &Target::to_string);
  nb::class_<Tuning>(module, "Tuning")
      .def(nb::init<>())
      .def_static("read", [](const nb::bytes& path) { return Tuning::read({path.c_str(), path.size()}); })
      .def("constants", &Tuning::constants);
  module.def("arch_for", dumps::arch_for);
  module.def("backend_of", [](std::string_view format, std::string_view backend) {
    return dumps::emitter_for(format, backend).backend;
  });
}

void define_ops(nb::module_& module) {
  module.def("add_op", add_op, WithoutGil());
  module.def("op_ids", [] { return registry().ids(); });
  module.def("describe_op", [](std::string_view id) {
    const OpDef& op = registry().at(id);
    std::vector<std::pair<std::string, std::string_view>> inputs;
    inputs.reserve(op.inputs.size());
    for (const InputInfo& input : op.inputs) inputs.emplace_back(input.name, name_of(input.list_type));
    Strings attributes;
    for (const AttributeInfo& attribute : op.attributes) attributes.push_back(attribute.name);
    return std::tuple(op.summary, inputs, op.outputs, attributes);
  });

  nb::class_<TensorSpec>(module, "TensorSpec")
      .def("__init__",
           [](TensorSpec* self, std::string_view text, bool strided) {
             new (self) TensorSpec(TensorSpec::parse(text));
             self->strided = strided;
           })
      .def_prop_ro("dtype", [](const TensorSpec& spec) { return name_of(spec.dtype); });

  nb::class_<OpProgram>(module, "OpProgram")
      .def(
          "__init__",
          [](OpProgram* self, std::string_view id, const OpInputs& inputs,
             const std::map<std::string, Attribute::Value>& values, const Target& target,
             const Tuning& tuning, const Strings& constant) {
            new (self) OpProgram(registry().at(id), inputs, to_attributes(values),
                                 {.target = target, .tuning = tuning, .constant = constant});
          },
          WithoutGil())
      .def_prop_ro("program", [](const OpProgram& built) { return built.program(); })
      .def("arguments",
           [](const OpProgram& built, const OpInputs& inputs) { return Given{built.arguments(inputs)}; });
}

/// A launch is for one thread at a time, and without the GIL nothing else would see to that.
class GuardedLaunch {
 public:
  explicit GuardedLaunch(Launch launch) : launch_(std::move(launch)) {}
  GuardedLaunch(const GuardedLaunch&) = delete;
  GuardedLaunch& operator=(const GuardedLaunch&) = delete;
  ~GuardedLaunch() {
    const nb::gil_scoped_release released;  // Dropping a launch waits for it.
    launch_.reset();
  }

  template <auto method, class... Args>
  auto call(Args... args) {
    const std::scoped_lock lock(mutex_);
    return (*launch_.*method)(args...);
  }
  void cancel() const { launch_->cancel(); }
  std::size_t constant_bytes() {
    const std::scoped_lock lock(outputs_mutex_);
    return launch_->constant_bytes();
  }
  void rebind(const Given& changes, const std::optional<Tensor>& scratch) {
    const std::scoped_lock lock(mutex_, outputs_mutex_);
    scratch ? launch_->rebind(changes.arguments, *scratch) : launch_->rebind(changes.arguments);
  }
  Results outputs() {
    const std::scoped_lock lock(outputs_mutex_);
    return listed(launch_->outputs());
  }

 private:
  std::mutex mutex_, outputs_mutex_;  // The outputs may be taken during a run.
  std::optional<Launch> launch_;
};

/// Keeps a Python object alive, and may be dropped on any thread.
std::shared_ptr<const void> hold(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(held);
          }};
}

void define_devices(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def("to_text", [](const Profile& profile) { return decoded(profile.to_text()); })
      .def("to_trace", &Profile::to_trace)
      .def("steps", [](const Profile& profile) {
        nb::list steps;
        for (const auto& [kernel, ops, location, count, ms, bytes, flops] : profile.steps()) {
          nb::list names;
          for (const std::string& op : ops) names.append(decoded(op));
          steps.append(nb::make_tuple(kernel, nb::tuple(names), decoded(location.file), location.line, count,
                                      ms, bytes, flops));
        }
        return steps;
      });

  nb::class_<GuardedLaunch>(module, "Launch")
      .def("start", &GuardedLaunch::call<&Launch::start>, WithoutGil())
      .def("wait", &GuardedLaunch::call<&Launch::wait>, WithoutGil())
      .def("time_ms", &GuardedLaunch::call<&Launch::time_ms>, WithoutGil())
      .def("profile", &GuardedLaunch::call<&Launch::profile, int>, WithoutGil())
      .def("cancel", &GuardedLaunch::cancel)
      .def("constant_bytes", &GuardedLaunch::constant_bytes, WithoutGil())
      .def("rebind", &GuardedLaunch::rebind, nb::arg(), nb::arg().none(), WithoutGil())
      .def("outputs", &GuardedLaunch::outputs, WithoutGil());

  nb::class_<Executable>(module, "Executable")
      .def(
          "run",
          [](const Executable& executable, const Given& given, bool stay) {
            return listed(stay ? detail::run_on_device(executable, given.arguments)
                               : executable.run(given.arguments));
          },
          WithoutGil())
      .def(
          "bind",
          [](const Executable& executable, const Given& given, const std::optional<Tensor>& scratch) {
            return new GuardedLaunch(scratch ? executable.bind(given.arguments, *scratch)
                                             : executable.bind(given.arguments));
          },
          nb::arg(), nb::arg().none(), WithoutGil())
      .def("scratch_bytes", [](const Executable& executable, const Given& given) {
        return executable.scratch_bytes(given.arguments);
      });

  nb::class_<Device>(module, "Device")
      .def_static(
          "open",
          [](std::string_view backend, int threads, const std::string& device, const std::string& cpu) {
            return Device::open(backend, {threads, device, cpu});
          },
          WithoutGil())
      .def_static(
          "adopt",
          [](std::uintptr_t stream, nb::object owner, const std::string& device, const std::string& cpu) {
            const CudaStream adopted{std::bit_cast<void*>(stream), hold(std::move(owner))};
            const nb::gil_scoped_release released;
            return Device::adopt(adopted, {.device = device, .cpu = cpu});
          })
      .def_static("list", Device::list, WithoutGil())
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("description", &Device::description)
      .def_prop_ro("target", &Device::target)
      .def_prop_ro("max_buffer_bytes", &Device::max_buffer_bytes)
      .def("upload", &Device::upload, WithoutGil())
      .def("compile", &Device::compile, WithoutGil());
}

}  // namespace

}  // namespace kiln::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param): the macro's
  using namespace kiln::python;
  // Other libraries may hold kiln's tensors until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  module.attr("version") = KILN_VERSION;
  define_tensors(module);
  define_programs(module);
  define_ops(module);
  define_devices(module);
}
