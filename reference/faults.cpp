#include "reference/faults.h"

#include <fmt/core.h>

#include "ir/support/messages.h"
#include "ir/support/shape.h"

namespace kiln::reference {

namespace {

std::string join(std::span<const Scalar> values, std::string_view separator = ", ") {
  std::string text;
  for (const Scalar& value : values) text.append(text.empty() ? "" : separator).append(value.to_string());
  return text;
}

std::string triple(const std::array<std::uint32_t, 3>& id) {
  return fmt::format("({}, {}, {})", id[0], id[1], id[2]);
}

std::string global_id(const Place& place) {
  std::array<std::uint32_t, 3> id = {};
  std::uint32_t rest = place.lane;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::uint32_t size = place.code->kernel->workgroup.at(axis);
    id.at(axis) = place.group.at(axis) * size + rest % size;
    rest /= size;
  }
  return triple(id);
}

/// `, region "outer/inner"`, or nothing.
std::string region_of(const Place& place) {
  if (place.site->region == 0) return "";
  std::string path;
  for (std::uint32_t i = place.site->region; i != 0; i = place.code->regions[i].parent) {
    path.insert(0, place.code->regions[i].name + (i == place.site->region ? "" : "/"));
  }
  return fmt::format(", region \"{}\"", path);
}

Location locate(const Place& place) { return place.code->module->locate(place.site->where); }

Diagnostic fault_at(const Place& place, ErrorCode code, std::string message, std::string fix) {
  return {.code = code,
          .message = std::move(message),
          .fix = std::move(fix),
          .location = locate(place),
          .notes = place.code->module->callers(place.site->where),
          .context = fmt::format("in kernel {}, workgroup {}, invocation {}, global_id {}{}",
                                 place.code->kernel->name, triple(place.group), place.lane, global_id(place),
                                 region_of(place))};
}

const Array& array_of(const Access& access) { return access.place.code->arrays[access.place.site->array]; }

std::string element_of(const Access& access) {
  const ir::Symbol& array = *array_of(access).symbol;
  const std::string element = fmt::format("{}[{}]", array.name, join(access.indices));
  return array.base ? fmt::format("{} (in buffer {})", element, array.base->name) : element;
}

std::string_view verb_of(const Access& access) {
  return access.touch == Touch::read    ? "reads"
         : access.touch == Touch::write ? "writes"
                                        : "atomically updates";
}

std::string_view participle_of(const Access& access) {
  return access.touch == Touch::read    ? "read"
         : access.touch == Touch::write ? "written"
                                        : "atomically updated";
}

std::string party_of(const Access& access, const char* stranger = "some invocation") {
  return access.batch != 0 ? stranger : fmt::format("invocation {}", access.place.lane);
}

/// "invocation 3 reads a[3]"
std::string describe(const Access& access) {
  return fmt::format("{} {} {}", party_of(access), verb_of(access), element_of(access));
}

void add_declaration(Diagnostic& fault, const Access& access) {
  const ir::Symbol& array = *array_of(access).symbol;
  if (array.where.line != 0)
    fault.notes.push_back({array.name + " is declared here", access.place.code->module->locate(array.where)});
}

std::string race_fix(const Access& later, const Access& earlier) {
  if (later.place.group != earlier.place.group) {
    return "give each workgroup its own elements, make both accesses atomic, or move one to a later kernel: "
           "a `barrier` does not order workgroups.";
  }
  if (later.touch == Touch::write && earlier.touch == Touch::write) {
    return "let only one invocation write each element, use an atomic, or put a `barrier` between the "
           "writes.";
  }
  const auto noun = [](const Access& access) {
    return access.touch == Touch::read ? "read" : access.touch == Touch::write ? "write" : "atomic";
  };
  const bool may_be_update = earlier.touch == Touch::read && later.touch == Touch::write;
  return fmt::format("put a `barrier` between the {} and the {}{}.", noun(earlier), noun(later),
                     may_be_update ? "; to update one element from several invocations, use an atomic" : "");
}

}  // namespace

Diagnostic out_of_bounds(const Access& access) {
  const Array& array = array_of(access);
  Diagnostic fault =
      fault_at(access.place, ErrorCode::out_of_bounds,
               fmt::format("{}, but {} has shape {}", describe(access), array.symbol->name,
                           ir::format_shape(array.geometry.dims)),
               "correct the index, or guard the access with an `if` that keeps it inside the shape.");
  add_declaration(fault, access);
  return fault;
}

Diagnostic uninitialized_read(const Access& access) {
  const bool is_shared = array_of(access).symbol->kind == ir::SymbolKind::shared_array;
  Diagnostic fault =
      fault_at(access.place, ErrorCode::uninitialized_read, describe(access) + ", which has not been written",
               is_shared ? "write the element first, with a `barrier` before others read it."
                         : "write the element first, or fill the buffer by declaring it with `= 0`.");
  add_declaration(fault, access);
  return fault;
}

Diagnostic data_race(const Access& later, const Access* earlier) {
  if (earlier == nullptr) {
    return fault_at(later.place, ErrorCode::data_race,
                    describe(later) + ", as does another with nothing between",
                    "put a `barrier` between the accesses, or make both atomic.");
  }
  const Place& other = earlier->place;
  const std::string message =
      later.place.group == other.group
          ? fmt::format("{}, which {} {} with no barrier between", describe(later),
                        party_of(*earlier, "another"), verb_of(*earlier))
          : fmt::format(
                "invocation {} of workgroup {} {} {}, which invocation {} of workgroup {} {} in the same "
                "kernel",
                later.place.lane, triple(later.place.group), verb_of(later), element_of(later), other.lane,
                triple(other.group), verb_of(*earlier));
  Diagnostic fault = fault_at(later.place, ErrorCode::data_race, message, race_fix(later, *earlier));
  const std::string alias = element_of(*earlier) == element_of(later) ? "" : ", as " + element_of(*earlier);
  fault.notes.push_back(
      {fmt::format("{} here{}{}", participle_of(*earlier), alias, region_of(other)), locate(other)});
  for (Note& note : other.code->module->callers(other.site->where)) fault.notes.push_back(std::move(note));
  return fault;
}

Diagnostic failed_assertion(const Place& place, const std::vector<Scalar>& values) {
  const ir::Stmt& stmt = *place.site->stmt;
  if (stmt.kind == ir::StmtKind::for_) {
    return fault_at(place, ErrorCode::assertion, "the step of this loop is not positive",
                    "give the loop a step of 1 or more; to count down, subtract the counter from the end.");
  }
  Diagnostic fault =
      fault_at(place, stmt.fault, stmt.text.empty() ? "an assertion failed" : stmt.text,
               stmt.fault == ErrorCode::out_of_bounds
                   ? "correct the index, or guard the access with an `if` that keeps it inside the shape."
               : stmt.fault == ErrorCode::barrier_divergence
                   ? "compute it from `group_id` and params alone, or pass it through a shared array."
                   : "give the program inputs for which the condition holds, or correct the kernel.");
  for (std::size_t i = 0; i < values.size(); ++i)
    fault.context +=
        fmt::format(", {}{} = {}", i == 0 ? "where " : "", place.site->names[i]->name, values[i].to_string());
  return fault;
}

Diagnostic barrier_divergence(const Place& place, std::size_t arrived, std::uint32_t absent, bool returned) {
  const ir::Stmt* stmt = place.site->stmt;
  const std::string_view what = stmt == nullptr                      ? ir::info(place.site->op).name
                                : stmt->kind == ir::StmtKind::region ? std::string_view(stmt->text)
                                                                     : "barrier";
  return fault_at(place, ErrorCode::barrier_divergence,
                  fmt::format("only {} of {} invocations reach this `{}`: invocation {} {}", arrived,
                              place.code->kernel->invocations(), what, absent,
                              returned ? "has returned" : "is on another branch or another trip of a loop"),
                  fmt::format("let the whole workgroup reach the `{}`: {}.", what,
                              returned ? "guard the work with an `if` instead of returning before it"
                                       : "move it out of any branch or loop that depends on the invocation"));
}

Diagnostic step_limit(const Place& place, std::uint64_t max_steps) {
  return fault_at(
      place, ErrorCode::step_limit,
      fmt::format("invocation {} runs more than {} loop iterations", place.lane, max_steps),
      "make sure that the loop ends without waiting for another invocation; if it does, raise --max-steps.");
}

Diagnostic non_finite(const Place& place, Scalar result, std::span<const Scalar> operands) {
  const ir::OpInfo& op = ir::info(place.site->op);
  std::string formula = fmt::format("`{}` of finite values", op.name);
  if (op.form == ir::Form::infix) {
    formula = join(operands, fmt::format(" {} ", op.name));
  } else if (!operands.empty()) {
    formula = fmt::format("{}({})", op.op == ir::Op::cast ? name_of(result.type()) : op.name, join(operands));
  }
  return fault_at(place, ErrorCode::non_finite, fmt::format("{} gives {}", formula, result.to_string()),
                  "keep the operands in range, or run without --trap-nan if this value is intended.");
}

Diagnostic unwritten_output(const ir::Module& module, const ir::Symbol& buffer, const Shape& shape,
                            std::uint64_t first, std::uint64_t count) {
  Shape indices(shape.size());
  std::uint64_t total = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    indices[axis] = static_cast<std::int64_t>(first / total) % shape[axis];
    total *= static_cast<std::uint64_t>(shape[axis]);
  }
  return {ErrorCode::unwritten_output,
          fmt::format("{}{} is never written: no kernel writes {} of the buffer's {} elements", buffer.name,
                      ir::format_shape(indices), count, total),
          "check the guards and the group count (`ceil_div` rounds up), or fill the buffer by declaring it "
          "with `= 0`.",
          module.locate(buffer.where)};
}

std::string printed_line(const Place& place, std::span<const Scalar> values) {
  return fmt::format("[{} {}] {}{}{}", place.code->kernel->name, global_id(place), place.site->stmt->text,
                     values.empty() ? "" : " ", join(values, " "));
}

}  // namespace kiln::reference
