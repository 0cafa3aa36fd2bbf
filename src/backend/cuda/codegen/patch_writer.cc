#include "backend/cuda/codegen/patch_writer.h"

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

using Kind = Instruction::Kind;

}  // namespace

PatchWriter::PatchWriter(const Kernel& kernel, const Variant& variant, SourceWriter& out)
    : kernel_(kernel),
      variant_(variant),
      kept_(variant.schedule.kept),
      out_(out),
      passes_(passes_under(variant.schedule, kernel)),
      is_loaded_(kernel.code.size()) {}

std::string PatchWriter::partial_type_of(int reduction) const {
  const Instruction& instruction = kernel_.code[reduction];
  return partial_type(instruction, kernel_.code[instruction.operands[0]].type);
}

std::string PatchWriter::identity_of(int reduction) const {
  const Instruction& instruction = kernel_.code[reduction];
  return literal(kernel_.code[instruction.operands[0]].type, *instruction.value.known());
}

PatchWriter::Nest PatchWriter::nest_of(int instruction) const {
  const Variant::Step& step = variant_.steps[instruction];
  const bool sweeps = passes_.sweeps[instruction];
  const bool is_store = kernel_.code[instruction].kind == Kind::Store;
  Nest nest{.packing = step.packing};
  if (sweeps && form_.is_edge) nest.packing = {.word_bytes = element_bytes(instruction)};

  const auto add = [&](char counter, int count, bool is_looped) {
    if (!is_looped || count == 1) {
      nest.pins += fmt::format("{}{} = 0", nest.pins.empty() ? "" : ", ", counter);
      return;
    }
    nest.loops += fmt::format("EACH({}, {}) ", counter, count);
    nest.dimensions += fmt::format("[{}]", count);
    nest.subscripts += fmt::format("[{}]", counter);
  };
  add('u', form_.unroll, sweeps);
  add('i', kept_.width, (is_store || step.varies_in_kept) && nest.packing.kept_step == 0);
  add('j', form_.width,
      sweeps && (is_store || step.varies_in_swept) && nest.packing.swept_step == 0);

  std::vector<std::string> terms;
  for (const auto& [counter, stride] :
       {std::pair('i', nest.packing.kept_step), std::pair('j', nest.packing.swept_step)}) {
    if (stride != 0)
      terms.push_back(stride == 1 ? std::string(1, counter)
                                  : fmt::format("{} * {}", counter, stride));
  }
  nest.element = terms.empty() ? "0" : join(terms, " + ");
  return nest;
}

// Whether it is an arg-reduction of narrow integers, straight from a patch of them.
bool PatchWriter::has_keys(int root) const {
  const Instruction& x = kernel_.code[root];
  if (x.kind != Kind::Reduce || !is_arg(x.reducer) || form_.width == 1) return false;
  const Instruction& element = kernel_.code[x.operands[0]];
  return element.kind == Kind::Load && element.type == DType::Int32 &&
         element_bytes(x.operands[0]) <= 2;
}

int PatchWriter::element_bytes(int instruction) const {
  return static_cast<int>(size_of(kernel_.access_of(instruction).type));
}

std::string PatchWriter::address_of(int instruction) const {
  const Variant::Step& step = variant_.steps[instruction];
  // The positions of a ragged patch are each kept in range, so they are not evenly spaced.
  const bool is_even = step.kept.is_linear && !kept_.is_ragged && kept_.width > 1;
  std::string offset =
      is_even ? offset_along(step.kept, "k[0]", "i") : offset_along(step.kept, "k[i]", "");
  if (passes_.sweeps[instruction])
    offset += offset_along(step.swept, "r[u]", form_.width > 1 ? "j" : "");
  const Instruction& code = kernel_.code[instruction];
  const std::string base =
      code.kind == Kind::Index ? fmt::format("i64({})", text_of(step.value)) : text_of(step.value);
  std::string address = offset.empty() ? base : fmt::format("{} + ({})", base, offset.substr(3));
  if (code.further_offset() != kNone) address += " + " + value_of(code.further_offset());
  return address;
}

std::string PatchWriter::value_of(int index) const {
  const Instruction& instruction = kernel_.code[index];
  const Variant::Step& step = variant_.steps[index];
  if (instruction.kind == Kind::Constant) {
    return step.value.is_parameter ? text_of(step.value)
                                   : literal(instruction.type, step.value.value);
  }
  if (instruction.kind == Kind::Load) {
    const Nest nest = nest_of(index);
    const std::string element =
        fmt::format("widen(in{}{}.at[{}])", index, nest.subscripts, nest.element);
    const DType stored = kernel_.access_of(index).type;
    if (stored == instruction.type || is_half(stored)) return element;
    return fmt::format("{}({})", device_type(instruction.type), element);
  }
  if (instruction.kind == Kind::Reduce)
    return fmt::format("{}(total{}[i].value)", device_type(instruction.type), index);
  return fmt::format("v{}{}", index,
                     passes_.sweeps[index] ? ""
                     : step.varies_in_kept ? "[i]"
                                           : "[0]");
}

std::string PatchWriter::expression_of(int index) const {
  const Instruction& instruction = kernel_.code[index];
  if (instruction.kind == Kind::Index) return address_of(index);
  std::vector<std::string> operands;
  if (is_check(instruction.op))
    operands = {text_of(variant_.control), text_of(variant_.steps[index].value)};
  for (const int operand : instruction.operands) {
    if (operand != kNone) operands.push_back(value_of(operand));
  }
  return operation(kernel_, index, operands);
}

// Names the sweeping values that the operands of `roots` need, at one position.
void PatchWriter::write_values(const std::vector<int>& roots) {
  std::vector<int> operands;
  for (const int root : roots)
    std::ranges::remove_copy(kernel_.code[root].operands, std::back_inserter(operands), kNone);
  const auto is_known = [&](int i) {
    return !passes_.sweeps[i] || kernel_.code[i].kind == Kind::Load;
  };
  for (const int i : compiler::ReductionPasses::needed_by(kernel_, operands, is_known)) {
    out_.line("const {} v{} = {};", device_type(kernel_.code[i].type), i, expression_of(i));
  }
}

// How many elements of a pack exist.
std::string PatchWriter::count_of(const Packing& packing) const {
  if (packing.kept_step == 0 || !kept_.is_ragged) return std::to_string(packing.count);
  return fmt::format("kept_count * {}", packing.count / kept_.width);
}

// Neighbouring threads load neighbouring swept positions of the block's tile, whatever their
// patches.
void PatchWriter::write_staged_load(int load, const Nest& nest) {
  const Variant::Step& step = variant_.steps[load];
  const Schedule& schedule = variant_.schedule;
  const int height = kept_.lanes * kept_.width;
  const int width = schedule.swept.lanes * schedule.unroll;
  out_.line("__shared__ TransposedTile<{}, {}, {}, {}> tile;",
            device_type(kernel_.access_of(load).type), height, width, schedule.threads());
  out_.block("tile.fill([&](Index down, Index across)", [&] {
    out_.line("const Index k = Min<Index>(kept_block * {} + down, {} - 1);", height,
              text_of(variant_.kept_size));
    out_.line("const Index r = Min<Index>(part * {} + across, {} - 1);", width,
              text_of(variant_.swept_size));
    out_.line("return {} + (0{}{});", text_of(step.value), offset_along(step.kept, "k", ""),
              offset_along(step.swept, "r", ""));
  });
  out_.line(");");
  out_.block(nest.loops, [&] {
    if (!nest.pins.empty()) out_.line("constexpr int {};", nest.pins);
    out_.line("in{}{} = {{tile.at[kept_lane + i * {}][lane + u * {}]}};", load, nest.subscripts,
              kept_.lanes, schedule.swept.lanes);
  });
}

void PatchWriter::write_load(int load) {
  const Nest nest = nest_of(load);
  const int condition = kernel_.code[load].condition();
  std::string count = count_of(nest.packing);
  if (condition != kNone) count = fmt::format("{} ? {} : 0", value_of(condition), count);
  out_.line("Pack<{}, {}> in{}{};", device_type(kernel_.access_of(load).type), nest.packing.count,
            load, nest.dimensions);
  is_loaded_[load] = true;
  if (contains(variant_.schedule.staged, kernel_.code[load].access))
    return out_.block("", [&] { write_staged_load(load, nest); });
  // A square warp's runs are too short for DRAM, but the warps beside it continue them.
  const bool prefetches = variant_.schedule.has_square_warps;
  out_.block(nest.loops, [&] {
    if (!nest.pins.empty()) out_.line("constexpr int {};", nest.pins);
    write_values({load});
    out_.line("in{}{} = load<{}, {}{}>({}, {});", load, nest.subscripts, nest.packing.count,
              nest.packing.word_bytes, prefetches ? ", true" : "", address_of(load), count);
  });
}

void PatchWriter::write_accumulation(int reduction) {
  const std::string element = value_of(kernel_.code[reduction].operands[0]);
  if (!is_arg(kernel_.code[reduction].reducer)) {
    // Only sums and products mind meeting an element twice.
    const bool skips = variant_.schedule.swept.overlapped != 0 &&
                       kernel_.code[reduction].reducer < ir::Reducer::Max;
    out_.line("if (has_r[u]{}) part{}[i].merge({{{}}});", skips ? " && j >= seen[u]" : "",
              reduction,
              as_operand_of(kernel_, reduction, kernel_.code[reduction].operands[0], element));
  } else if (has_keys(reduction)) {
    out_.line("total{0}[i].take_key(key{0}[u][i], {1}, j);", reduction, element);
  } else if (form_.is_edge) {
    out_.line("total{}[i].offer({}, r[0]);", reduction, element);
  } else {
    out_.line("if (has_r[u]) total{}[i].advance({}, r[u] + j, u == 0 && j == 0);", reduction,
              element);
  }
}

void PatchWriter::write_staged_store(int store, const std::string& condition) {
  const Variant::Step& step = variant_.steps[store];
  const Schedule& schedule = variant_.schedule;
  const Nest nest = nest_of(store);
  const std::string_view type = device_type(kernel_.access_of(store).type);
  out_.line("__shared__ TransposedTile<{}, {}, {}, {}> tile;", type, schedule.tile->height,
            schedule.tile->width, schedule.threads());
  out_.line("EACH(i, {}) if ({}) tile[first_k + i * {}] = narrow<{}>(out{}{}.at[{}]);", kept_.width,
            condition, kept_.is_interleaved ? kept_.lanes : 1, type, store, nest.subscripts,
            nest.element);
  out_.block(fmt::format("tile.drain([&](Index place, {} value)", type), [&] {
    out_.line("const Index k = kept_tile.position(place);");
    out_.line("if (kept_tile.has(place)) {}[0{}] = value;", text_of(step.value),
              offset_along(step.kept, "k", ""));
  });
  out_.line(");");
}

void PatchWriter::write_store(int store, const std::string& condition) {
  if (variant_.schedule.tile) return write_staged_store(store, condition);
  const Nest nest = nest_of(store);
  out_.block(nest.loops, [&] {
    if (!nest.pins.empty()) out_.line("constexpr int {};", nest.pins);
    const int own = kernel_.code[store].condition();
    if (own != kNone) write_values({store});
    out_.line("if (has_k[i] && {}) store<{}>({}, out{}{}, {});",
              own == kNone ? condition : condition + " && " + value_of(own),
              nest.packing.word_bytes, address_of(store), store, nest.subscripts,
              count_of(nest.packing));
  });
}

void PatchWriter::write_roots(const std::vector<int>& roots, const std::string& condition) {
  // A patch is summed by itself before it joins the total, which keeps long sums accurate.
  const auto has_part = [&](int root) {
    return kernel_.code[root].kind == Kind::Reduce && !is_arg(kernel_.code[root].reducer);
  };
  for (const int root : roots) {
    if (kernel_.code[root].kind == Kind::Store) {
      const Nest nest = nest_of(root);
      out_.line("Pack<{}, {}> out{}{};", device_type(kernel_.code[root].type), nest.packing.count,
                root, nest.dimensions);
    } else if (has_keys(root)) {
      out_.line("i32 key{}[{}][{}];", root, form_.unroll, kept_.width);
    } else if (has_part(root)) {
      out_.line("{} part{}[{}];", partial_type_of(root), root, kept_.width);
      out_.line("EACH(i, {}) part{}[i] = {{{}}};", kept_.width, root, identity_of(root));
    }
  }
  out_.block(
      fmt::format("EACH(u, {}) EACH(i, {}) EACH(j, {})", form_.unroll, kept_.width, form_.width),
      [&] {
        write_values(roots);
        for (const int root : roots) {
          if (kernel_.code[root].kind == Kind::Reduce) {
            write_accumulation(root);
            continue;
          }
          const Nest nest = nest_of(root);
          out_.line("out{}{}.at[{}] = {};", root, nest.subscripts, nest.element,
                    value_of(kernel_.code[root].operands[0]));
        }
      });
  for (const int root : roots) {
    if (kernel_.code[root].kind == Kind::Store) write_store(root, condition);
    if (has_keys(root))
      out_.line(
          "EACH(u, {1}) EACH(i, {2}) if (has_r[u]) total{0}[i].advance_by_key(key{0}[u][i], r[u], "
          "u == 0);",
          root, form_.unroll, kept_.width);
    if (has_part(root)) out_.line("EACH(i, {0}) total{1}[i].merge(part{1}[i]);", kept_.width, root);
  }
}

void PatchWriter::write_kept_values(int round) {
  for (int i = 0; i < length(kernel_.code); ++i) {
    const Kind kind = kernel_.code[i].kind;
    if (passes_.sweeps[i] || passes_.round[i] != round) continue;
    if (kind == Kind::Load) write_load(i);
    if (kind != Kind::Index && kind != Kind::Map && kind != Kind::Narrow) continue;
    const int count = variant_.steps[i].varies_in_kept ? kept_.width : 1;
    out_.line("{} v{}[{}];", device_type(kernel_.code[i].type), i, count);
    out_.line("EACH(i, {}) v{}[i] = {};", count, i, expression_of(i));
  }
}

void PatchWriter::write_kept_stores(int round, const std::string& condition) {
  std::vector<int> stores = integers(0, length(kernel_.code));
  std::erase_if(stores, [&](int i) {
    return kernel_.code[i].kind != Kind::Store || passes_.sweeps[i] || passes_.round[i] != round;
  });
  form_ = {1, 1};
  if (!stores.empty()) write_roots(stores, condition);
}

void PatchWriter::write_sweep(int pass, Form form) {
  form_ = form;
  const std::vector<int>& roots = passes_.roots[pass];
  const auto is_known = [&](int i) { return !passes_.sweeps[i] && !contains(roots, i); };
  for (const int i : compiler::ReductionPasses::needed_by(kernel_, roots, is_known)) {
    if (kernel_.code[i].kind == Kind::Load && !is_loaded_[i]) write_load(i);
  }
  write_roots(roots, "has_r[u]");
}

void PatchWriter::end_scope() { std::fill(is_loaded_.begin(), is_loaded_.end(), false); }

}  // namespace onnxfuse::backend::cuda
