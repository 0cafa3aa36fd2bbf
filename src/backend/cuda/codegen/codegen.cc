#include "backend/cuda/codegen/codegen.h"

#include "backend/cuda/codegen/patch_writer.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

using Sharing = Schedule::Sharing;

/// Writes what surrounds the patches: who takes which, the loops, and how partials are combined.
class Generator {
 public:
  Generator(const Kernel& kernel, const Variant& variant)
      : kernel_(kernel), variant_(variant), patches_(kernel, variant, out_) {}

  std::string run() && {
    out_.line("using Index = {};", variant_.is_wide ? "u64" : "u32");
    out_.line("using Offset = {};", variant_.is_wide ? "i64" : "i32");
    out_.line("using Extent = {};\n", variant_.is_wide ? "u64" : "Divisor");
    out_.block(signature(), [&] { write_body(); });
    return out_.text();
  }

 private:
  std::string signature() const {
    const std::string cluster =
        schedule_.cluster > 1 ? fmt::format("__cluster_dims__({}, 1, 1) ", schedule_.cluster) : "";
    const auto declare = [&](int position) {
      return declaration(variant_.parameters[position], position);
    };
    return fmt::format("extern \"C\" __global__ void {}__launch_bounds__({}{}) {}(\n    {})",
                       cluster, schedule_.threads(),
                       schedule_.occupancy > 0 ? fmt::format(", {}", schedule_.occupancy) : "",
                       kernel_.has_reduction() ? "reduction" : "pointwise",
                       join(integers(0, length(variant_.parameters)), ", ", declare));
  }

  void write_body() {
    if (schedule_.cluster > 1) open_boards();
    write_position();
    out_.line("await_predecessor();");
    patches_.write_kept_values(0);
    patches_.write_kept_stores(0, "lane == 0 && part == 0");
    if (schedule_.is_resident) write_patch_indices("first_r", swept_size_);
    for (int pass = 0; pass < patches_.passes().count(); ++pass) {
      const std::vector<int> totals = reductions_of(pass);
      for (const int total : totals) declare_total(total);
      if (schedule_.sharing == Sharing::Split) {
        write_split_pass(pass, totals);
      } else {
        write_sweep(pass);
        for (const int total : totals) write_merge(total);
      }
      patches_.write_kept_values(pass + 1);
      std::string storer = schedule_.cluster > 1 ? "lane == 0 && part == 0" : "lane == 0";
      if (variant_.pass.is_parameter)
        storer += fmt::format(" && {} == {}", text_of(variant_.pass), pass);
      patches_.write_kept_stores(pass + 1, storer);
      if (variant_.pass.is_parameter)
        out_.line("if ({} == {}) return;", text_of(variant_.pass), pass);
    }
  }

  bool stages_loads() const { return !schedule_.staged.empty() && !schedule_.tile; }

  std::vector<int> reductions_of(int pass) const {
    std::vector<int> roots = patches_.passes().roots[pass];
    std::erase_if(roots,
                  [&](int root) { return kernel_.code[root].kind != Instruction::Kind::Reduce; });
    return roots;
  }

  void open_boards() {
    for (int pass = 0; pass < patches_.passes().count(); ++pass) {
      for (const int total : reductions_of(pass)) {
        out_.line("__shared__ ClusterBoard<{}, {}, {}> board{};", schedule_.cluster,
                  schedule_.threads(), patches_.partial_type_of(total), total);
        out_.line("board{}.open();", total);
      }
    }
    out_.line("join_cluster();");
  }

  // Where the patch at `index` begins. With overlap, the last of each stretch is moved back to fit.
  static std::string start_of(const Side& side, const std::string& index) {
    if (side.overlapped == 0) return index;
    return fmt::format("({0} / {1} * {2} + Min<Index>({0} % {1}, {3}))", index,
                       round_up(side.overlapped, side.width), side.overlapped,
                       side.overlapped - side.width);
  }

  void write_lanes() {
    if (schedule_.has_square_warps) {
      out_.line("const Index kept_lane = threadIdx.x % 4 + threadIdx.x / 32 % {} * 4;",
                kept_.lanes / 4);
      out_.line("const Index lane = threadIdx.x / 4 % 8 + threadIdx.x / {} * 8;", 8 * kept_.lanes);
      return;
    }
    const bool is_kept = schedule_.kept_is_fastest;
    out_.line("const Index {0} = threadIdx.x % {2}, {1} = threadIdx.x / {2};",
              is_kept ? "kept_lane" : "lane", is_kept ? "lane" : "kept_lane",
              is_kept ? kept_.lanes : swept_.lanes);
  }

  void write_position() {
    write_lanes();
    const bool is_kept = schedule_.kept_blocks_are_fastest();
    if (schedule_.interleaved_axes > 0) {
      out_.line(
          "const Index kept_block = 0, part = blockIdx.x % {0} * (gridDim.x / {0}) + blockIdx.x / "
          "{0};",
          text_of(variant_.slices));
    } else if (variant_.parts.is(1)) {
      out_.line("const Index kept_block = blockIdx.x, part = 0;");
    } else if (schedule_.goes_backwards) {
      out_.line("const Index kept_block = 0, part = gridDim.x - 1 - blockIdx.x;");
    } else {
      out_.line("const Index {0} = blockIdx.x % {2}, {1} = blockIdx.x / {2};",
                is_kept ? "kept_block" : "part", is_kept ? "part" : "kept_block",
                text_of(variant_.fastest_blocks));
    }
    out_.line("const Index first_r = (part * {} + lane) * {};", swept_.lanes * schedule_.unroll,
              swept_.width);

    // A thread past the end works on position 0 and stores nothing, for the others may wait for it.
    const int width = kept_.width;
    const std::string size = text_of(variant_.kept_size);
    out_.line("const Index first_k = {}kept_lane * {};",
              schedule_.tile ? "" : fmt::format("kept_block * {} + ", kept_.lanes * width),
              kept_.is_interleaved ? 1 : width);
    out_.line("Index k[{0}];", width);
    out_.line("bool has_k[{0}];", width);
    if (schedule_.tile) return write_tile_positions(*schedule_.tile);
    out_.block(fmt::format("EACH(i, {})", width), [&] {
      if (kept_.is_interleaved || kept_.is_ragged) {
        const int step = kept_.is_interleaved ? kept_.lanes : 1;
        out_.line("has_k[i] = first_k + i * {} < {};", step, size);
        out_.line("k[i] = has_k[i] ? first_k + i * {} : 0;", step);
      } else if (variant_.kept_size.is(width) && kept_.lanes == 1) {
        out_.line("has_k[i] = true, k[i] = i;");
      } else {
        out_.line("has_k[i] = first_k < {};", size);
        out_.line("k[i] = (has_k[i] ? {} : 0) + i;", start_of(kept_, "first_k"));
      }
    });
    if (kept_.is_ragged)
      out_.line("const int kept_count = has_k[0] ? Min<Index>({} - first_k, {}) : 0;", size, width);
  }

  void write_tile_positions(const KeptTile& tile) {
    out_.line(
        "const KeptTile<Index, {0}, {1}> kept_tile{{kept_block / {2} % {3} * {0}, "
        "(kept_block / {2} / {3} * {2} + kept_block % {2}) * {1}, {4}, {5}}};",
        tile.height, tile.width, tile.swath, text_of(variant_.tiles_down),
        text_of(variant_.kept_rows), text_of(variant_.kept_columns));
    out_.block(fmt::format("EACH(i, {})", kept_.width), [&] {
      out_.line("const Index place = first_k + i * {};", kept_.is_interleaved ? kept_.lanes : 0);
      out_.line("has_k[i] = kept_tile.has(place);");
      out_.line("k[i] = (has_k[i] ? kept_tile.position(place) : 0){};",
                kept_.is_interleaved ? "" : " + i");
    });
  }

  // Patches past the end load the first again, so that no load needs a branch.
  void write_patch_indices(const std::string& first, const std::string& end,
                           const std::string& start = "0") {
    out_.line("Index r[{}];", schedule_.unroll);
    out_.line("bool has_r[{}];", schedule_.unroll);
    if (swept_.overlapped != 0) out_.line("int seen[{}];", schedule_.unroll);
    const int step = swept_.lanes * swept_.width;
    const bool is_exact =
        schedule_.peeled < 0 && !variant_.swept_size.is_parameter &&
        variant_.swept_size.value % (int64_t{step} * schedule_.unroll * schedule_.cluster) == 0;
    out_.block(fmt::format("EACH(u, {})", schedule_.unroll), [&] {
      out_.line("has_r[u] = {};",
                is_exact ? "true" : fmt::format("{} + u * {} < {}", first, step, end));
      out_.line("r[u] = has_r[u] ? {} + u * {} : {};", first, step, start);
      if (swept_.overlapped == 0) return;
      const int64_t padded = round_up(swept_.overlapped, swept_.width);
      out_.line("seen[u] = r[u] % {} == {} ? {} : 0;", padded, padded - swept_.width,
                padded - swept_.overlapped);
      out_.line("r[u] = {};", start_of(swept_, "r[u]"));
    });
  }

  void declare_total(int total) {
    out_.line("{} total{}[{}];", patches_.partial_type_of(total), total, kept_.width);
    reset_total(total);
  }

  void reset_total(int total) {
    out_.line("EACH(i, {}) total{}[i] = {{{}}};", kept_.width, total, patches_.identity_of(total));
  }

  // Over the rounds of this thread, from `begin` to `end`.
  std::string sweep_loop(bool goes_backwards) const {
    // All threads must reach the barrier of a staged load.
    if (stages_loads()) return "if (const Index first = first_r; true)";
    if (schedule_.sharing == Sharing::Independent)
      return "if (const Index first = first_r; first < end)";
    const std::string step = fmt::format("(Index({}) * {})", text_of(variant_.parts),
                                         swept_.lanes * swept_.width * schedule_.unroll);
    if (!goes_backwards)
      return fmt::format("for (Index first = begin + first_r; first < end; first += {})", step);
    return fmt::format(
        "for (Index first = last_round(begin + first_r, end, {0}); first < end; first -= {0})",
        step);
  }

  void write_sweep(int pass, bool goes_backwards = false) {
    const PatchWriter::Form whole{schedule_.unroll, swept_.width};
    if (schedule_.is_resident) return patches_.write_sweep(pass, whole);
    out_.block("", [&] {
      // Whole patches lie from `begin` to `end`.
      std::string begin = "0";
      if (schedule_.peeled >= 0) {
        const auto load = std::ranges::find(kernel_.code, schedule_.peeled, &Instruction::access);
        const std::string row =
            offset_along(variant_.steps[load - kernel_.code.begin()].kept, "k[0]", "");
        begin = fmt::format("Min<Index>(-({}{}) & {}, {})", text_of(variant_.peel_phase), row,
                            swept_.width - 1, swept_size_);
      }
      out_.line("const Index begin = {};", begin);
      out_.line("const Index end = {};", swept_.is_ragged ? fmt::format("{0} - ({0} - begin) % {1}",
                                                                        swept_size_, swept_.width)
                                                          : swept_size_);

      if (schedule_.sharing != Sharing::Independent) out_.line("#pragma unroll 1");
      out_.block(sweep_loop(goes_backwards), [&] {
        write_patch_indices("first", "end", stages_loads() ? "0" : "first");
        patches_.write_sweep(pass, whole);
        patches_.end_scope();
      });
      if (swept_.is_ragged) write_edges(pass);
    });
  }

  void write_edges(int pass) {
    out_.line("#pragma unroll 1");
    out_.block(
        fmt::format("for (Index edge = lane; part == 0 && edge < begin + ({} - end); edge += {})",
                    swept_size_, swept_.lanes),
        [&] {
          out_.line("const Index r[] = {{edge < begin ? edge : end + (edge - begin)}};");
          out_.line("constexpr bool has_r[] = {{true}};");
          patches_.write_sweep(pass, {1, 1, true});
          patches_.end_scope();
        });
  }

  void write_merge(int total) {
    if (schedule_.cluster > 1) {
      if (!std::exchange(has_met_cluster_, true)) out_.line("await_cluster();");
      out_.line("board{0}.merge(total{0}[0], part);", total);
    } else if (swept_.lanes > 1) {
      out_.line("merge_{}<{}, {}>(total{});",
                schedule_.kept_is_fastest ? "down_columns" : "along_rows", swept_.lanes,
                schedule_.threads(), total);
    }
  }

  // There is a slot for each part. The first ends up with the totals.
  std::string posted(int total, const std::string& slot) const {
    return fmt::format("static_cast<{}*>({})[((kept_block * {} + {}) * {} + i) * {} + kept_lane]",
                       patches_.partial_type_of(total), text_of(variant_.steps[total].value),
                       text_of(variant_.parts), slot, kept_.width, kept_.lanes);
  }

  void post(const std::vector<int>& totals, const std::string& slot) {
    for (const int total : totals)
      out_.line("EACH(i, {}) if (lane == 0) {} = total{}[i];", kept_.width, posted(total, slot),
                total);
  }

  void write_merge_tree(const std::vector<int>& totals) {
    // Merging waits for each load in turn, and a column's partials are many.
    constexpr unsigned kLeastFan = 16;
    const unsigned partials_each = schedule_.kept_is_fastest ? 4 : 16;
    out_.line("#pragma unroll 1");
    const std::string levels = fmt::format(
        "for (MergeTree<{}> tree{{u32({}), u32(part)}}; !tree.is_done(); tree.ascend())",
        std::max(std::bit_ceil(partials_each * swept_.lanes), kLeastFan), text_of(variant_.parts));
    out_.block(levels, [&] {
      post(totals, "tree.slot");
      out_.line("if (!tree.is_last_of_group({}, kept_block)) return;", text_of(variant_.control));
      for (const int total : totals) reset_total(total);
      out_.line("#pragma unroll {}", kept_.width * totals.size() > 4 ? 2 : 4);
      const std::string members = fmt::format(
          "for (u32 other = tree.slot + lane * tree.stride; other < tree.end(); other += {} * "
          "tree.stride)",
          swept_.lanes);
      out_.block(members, [&] {
        for (const int total : totals) {
          out_.line("EACH(i, {}) total{}[i].merge(read_posted(&{}));", kept_.width, total,
                    posted(total, "other"));
        }
      });
      for (const int total : totals) write_merge(total);
    });
  }

  void write_split_pass(int pass, const std::vector<int>& totals) {
    const auto sweep_and_combine = [&] {
      // What the pass before read last may still be in the L2 cache.
      write_sweep(pass, totals.empty());
      if (totals.empty()) return;
      for (const int total : totals) write_merge(total);
      write_merge_tree(totals);
      if (variant_.pass.is_parameter) post(totals, "0");
    };
    if (!variant_.pass.is_parameter) return sweep_and_combine();
    out_.block(fmt::format("if ({} == {})", text_of(variant_.pass), pass), sweep_and_combine);
    if (totals.empty()) return;
    out_.block("else", [&] {
      for (const int total : totals) {
        out_.line("EACH(i, {}) total{}[i] = read_posted(&{});", kept_.width, total,
                  posted(total, "0"));
      }
    });
  }

  const Kernel& kernel_;
  const Variant& variant_;
  const Schedule& schedule_ = variant_.schedule;
  const Side& kept_ = schedule_.kept;
  const Side& swept_ = schedule_.swept;
  const std::string swept_size_ = text_of(variant_.swept_size);
  SourceWriter out_;
  PatchWriter patches_;
  bool has_met_cluster_ = false;
};

}  // namespace

std::string generate_source(const Kernel& kernel, const Variant& variant) {
  return Generator(kernel, variant).run();
}

}  // namespace onnxfuse::backend::cuda
