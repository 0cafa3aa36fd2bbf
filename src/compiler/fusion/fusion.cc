#include "compiler/fusion/fusion.h"

#include <map>
#include <queue>
#include <set>

#include "compiler/fusion/anchors.h"
#include "compiler/plan/regions.h"
#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

using ir::Node;
using Kind = Instruction::Kind;

// Bounds on a kernel, for registers on the GPU and for the size of its arguments.
constexpr int kMostInstructions = 320;
constexpr int kMostAccesses = 66;
constexpr int kMostReductions = 6;

// Neither registers nor a near cache hold more than this from one pass of a reduction to the next.
constexpr double kMostHeldElements = 1 << 16;

/// The order in which a loop nest visits the elements of a dense tensor: extents and strides,
/// alternating, outermost first, with every merge made. Nests of different shapes can be compared.
using Walk = Dims;

Walk walk_of(const Kernel& kernel, const Access& access) {
  Walk walk;
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    Dim extent = kernel.axes[axis].extent;
    if (!walk.empty() && known_equal(walk.back(), access.strides[axis] * extent)) {
      extent *= walk.end()[-2];
      walk.resize(walk.size() - 2);
    }
    walk.insert(walk.end(), {extent, access.strides[axis]});
  }
  return walk;
}

Walk straight_walk(Dim size) { return known_equal(size, 1) ? Walk{} : Walk{size, 1}; }

/// What an anchor would do in a kernel of its own.
struct Summary {
  struct Read {
    const Node* source;
    std::optional<Walk> walk;  // Absent unless it is affine, unconditional and from the start.
  };

  std::vector<Read> reads;
  Dim size;        // Of its iteration space.
  Walk reduction;  // How that space maps to a reduction's results; empty for other anchors.
  int instructions = 0;
  int accesses = 0;
};

struct Cluster {
  Group members;
  bool is_kernel = false;
  Dim size;
  Walk reduction;
  int instructions = 0;
  int accesses = 0;
  int reductions = 0;

  std::set<int> needs;
  int level = 0;  // Above those of all that it needs, which rules out cycles.
  bool is_needed = false;
};

class Fuser {
 public:
  Fuser(const ir::Program& program, const Placement& placement)
      : program_(program),
        placement_(placement),
        is_anchor_(choose_anchors(program)),
        cluster_of_(program.nodes.size(), -1),
        is_kept_(program.nodes.size()),
        is_stored_(program.nodes.size()) {}

  Fusion run() && {
    for (const Node* node : program_.live_nodes()) {
      if (!is_anchor_[node->id]) continue;
      const bool is_kernel = !is_call(*node) && !is_assembled(*node) && !node->is<ir::LoopResult>();
      place(*node, is_kernel ? summarize(*node) : summarize_call(*node), is_kernel);
      if (placement_.settled(*node)) is_stored_[node->id] = true;
    }
    return {in_order(), std::move(is_anchor_), std::move(is_stored_)};
  }

 private:
  // Each value in memory is a dense buffer that bears its node's number.
  std::optional<Region> locate(const Node& node) const {
    if (!is_anchor_[node.id] && !node.is<ir::Input, ir::Constant, ir::Literal>()) return {};
    return whole_region(node, node.id);
  }

  std::optional<BuiltKernel> try_build(std::span<const Member> members) const {
    return build_kernel(members, {std::bind_front(&Fuser::locate, this), {}});
  }

  Summary summarize(const Node& node) const {
    const bool reduces = node.is<ir::Reduce>();
    const Member member{&node, reduces, whole_region(node, node.id)};
    const Kernel kernel = try_build({&member, 1})->kernel;
    Summary summary{.size = product(reduces ? node.operand(0).shape : node.shape),
                    .instructions = length(kernel.code),
                    .accesses = length(kernel.accesses)};
    for (const Instruction& instruction : kernel.code) {
      if (instruction.kind != Kind::Load && instruction.kind != Kind::Store) continue;
      const Access& access = kernel.accesses[instruction.access];
      const Walk walk = walk_of(kernel, access);
      if (instruction.kind == Kind::Store) {
        if (reduces) summary.reduction = walk;
        continue;
      }
      const bool is_plain =
          std::ranges::count(instruction.operands, kNone) == 3 && known_equal(access.offset, 0);
      summary.reads.push_back(
          {&program_.nodes[access.buffer], is_plain ? std::optional(walk) : std::nullopt});
    }
    return summary;
  }

  Summary summarize_call(const Node& node) const {
    Summary summary;
    for (const Node* array : arrays_of(node)) summary.reads.push_back({&base_of(*array)});
    for (const Node* program : programs_of(node)) {
      const BuiltKernel built =
          build_program(*program, {std::bind_front(&Fuser::locate, this), {}});
      for (const Access& access : built.kernel.accesses) {
        if (access.buffer >= 0) summary.reads.push_back({&program_.nodes[access.buffer]});
      }
    }
    return summary;
  }

  // Whether the anchor fits as a member over the whole space, or over the kept axes.
  bool reads_in_place(const Summary& summary, int index, bool as_kept) const {
    const Cluster& cluster = clusters_[index];
    return std::ranges::all_of(summary.reads, [&](const Summary::Read& read) {
      if (cluster_of_[read.source->id] != index) return true;
      const bool is_kept = is_kept_[read.source->id];
      if (!read.walk || (as_kept && !is_kept)) return false;
      if (is_kept && !as_kept) return known_equal(*read.walk, cluster.reduction);
      return known_equal(*read.walk, straight_walk(summary.size)) &&
             known_equal(summary.size, product(read.source->shape));
    });
  }

  // Every other cluster that the anchor reads must be able to run before this one.
  bool stays_acyclic(const Summary& summary, int index) const {
    return !clusters_[index].is_needed ||
           std::ranges::all_of(summary.reads, [&](const Summary::Read& read) {
             const int other = cluster_of_[read.source->id];
             return other < 0 || other == index || clusters_[other].level < clusters_[index].level;
           });
  }

  // Each pass of a long reduction would repeat the work that the product can do once, as it ends.
  bool is_better_as_epilogue(const Cluster& cluster, const Node& reduction) const {
    const auto is_product = [&](int index) {
      return clusters_[index].members[0].node->is<ir::MatMul, ir::Conv>();
    };
    return cluster.reductions == 0 && std::ranges::any_of(cluster.needs, is_product) &&
           ir::estimate(base_of(reduction.operand(0)).shape) >
               kMostHeldElements * ir::estimate(reduction.shape);
  }

  std::optional<Member> as_member_of(int index, const Node& node, const Summary& summary) const {
    const Cluster& cluster = clusters_[index];
    if (!cluster.is_kernel || cluster.instructions + summary.instructions > kMostInstructions ||
        cluster.accesses + summary.accesses > kMostAccesses || !stays_acyclic(summary, index)) {
      return std::nullopt;
    }
    const bool spans_all =
        known_equal(summary.size, cluster.size) && reads_in_place(summary, index, false);
    if (node.is<ir::Reduce>()) {
      const bool agrees =
          cluster.reductions == 0 || known_equal(cluster.reduction, summary.reduction);
      if (!spans_all || !agrees || cluster.reductions == kMostReductions ||
          is_better_as_epilogue(cluster, node))
        return std::nullopt;
    } else if (!spans_all && !reads_in_place(summary, index, true)) {
      return std::nullopt;
    }
    const Member member{&node, node.is<ir::Reduce>() || !spans_all, placement_.settled(node)};

    // A dense store is affine whatever the axes; for any other, only trying tells.
    const Group joined = concatenated(cluster.members, {member});
    const bool is_dense = std::ranges::all_of(joined, [](const Member& each) {
      return !each.destination || each.destination->is_dense();
    });
    return is_dense || try_build(joined) ? std::optional(member) : std::nullopt;
  }

  // Stands for all that one kernel stores.
  const Node* producer_of(const Node* source) const {
    const int index = cluster_of_[source->id];
    return index < 0 ? source : clusters_[index].members[0].node;
  }

  // The clusters that it reads, latest first; and for a reduction, those that read what it reads,
  // or something that was stored with it.
  std::vector<int> candidates(const Node& node, const Summary& summary) const {
    std::vector<int> found;
    for (const Summary::Read& read : summary.reads) {
      if (cluster_of_[read.source->id] >= 0) intern(found, cluster_of_[read.source->id]);
    }
    std::ranges::sort(found, std::greater{},
                      [&](int index) { return std::pair(clusters_[index].level, index); });
    for (const Summary::Read& read : summary.reads) {
      for (const Node* source : {read.source, producer_of(read.source)}) {
        const auto sibling = last_reducer_of_.find(source);
        if (node.is<ir::Reduce>() && sibling != last_reducer_of_.end())
          intern(found, sibling->second);
      }
    }
    return found;
  }

  std::pair<int, Member> choose_cluster(const Node& node, const Summary& summary, bool is_kernel) {
    for (const int index : is_kernel ? candidates(node, summary) : std::vector<int>{}) {
      if (auto member = as_member_of(index, node, summary)) return {index, *member};
    }
    clusters_.push_back({.is_kernel = is_kernel, .size = summary.size});
    return {length(clusters_) - 1, {&node, node.is<ir::Reduce>(), placement_.settled(node)}};
  }

  void place(const Node& node, const Summary& summary, bool is_kernel) {
    const auto [index, member] = choose_cluster(node, summary, is_kernel);
    Cluster& cluster = clusters_[index];
    cluster.members.push_back(member);
    cluster.instructions += summary.instructions;
    cluster.accesses += summary.accesses;
    cluster_of_[node.id] = index;
    is_kept_[node.id] = member.is_kept;
    if (node.is<ir::Reduce>()) {
      cluster.reduction = summary.reduction;
      ++cluster.reductions;
    }
    for (const Summary::Read& read : summary.reads) {
      if (node.is<ir::Reduce>()) last_reducer_of_[read.source] = index;
      const int other = cluster_of_[read.source->id];
      if (other < 0 || other == index) continue;
      if (node.is<ir::Reduce>()) last_reducer_of_[producer_of(read.source)] = index;
      is_stored_[read.source->id] = true;
      cluster.needs.insert(other);
      cluster.level = std::max(cluster.level, clusters_[other].level + 1);
      clusters_[other].is_needed = true;
    }
  }

  // As close to the program's own order as the dependencies allow, which keeps lifetimes short.
  std::vector<Group> in_order() {
    std::vector<std::vector<int>> users(clusters_.size());
    using Entry = std::pair<int, int>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
    const auto offer = [&](int index) {
      const Cluster& cluster = clusters_[index];
      if (cluster.needs.empty()) ready.emplace(cluster.members.back().node->id, index);
    };
    for (int index = 0; index < length(clusters_); ++index) {
      for (const int needed : clusters_[index].needs) users[needed].push_back(index);
      offer(index);
    }
    std::vector<Group> groups;
    while (!ready.empty()) {
      const int index = ready.top().second;
      ready.pop();
      groups.push_back(std::move(clusters_[index].members));
      for (const int user : users[index]) {
        clusters_[user].needs.erase(index);
        offer(user);
      }
    }
    return groups;
  }

  const ir::Program& program_;
  const Placement& placement_;
  std::vector<bool> is_anchor_;
  std::vector<int> cluster_of_;
  std::vector<bool> is_kept_;
  std::vector<bool> is_stored_;
  std::vector<Cluster> clusters_;
  std::map<const Node*, int> last_reducer_of_;
};

}  // namespace

Fusion fuse(const ir::Program& program, const Placement& placement) {
  return Fuser(program, placement).run();
}

}  // namespace onnxfuse::compiler
