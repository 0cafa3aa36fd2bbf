#include "ort/claim.h"

#include <set>
#include <unordered_map>

#include "ort/read_graph.h"
#include "runtime/script/script.h"

namespace onnxfuse::ort {
namespace {

// In units of one pointwise node on the CPU: a call of a group, a tensor's trip to or from the GPU,
// and a product.
constexpr int kCallCost = 9;
constexpr int kCopyCost = 3;
constexpr int kProductCost = 100;

// A call takes a few microseconds, which do not matter until there are this many.
constexpr size_t kManyGroups = 8;

int cost_on_cpu(Ort::ConstNode node) {
  const std::string type = node.GetOperatorType();
  const auto names = [&](std::string_view part) { return type.find(part) != std::string::npos; };
  constexpr std::array kProducts = {"MatMul", "Gemm", "Conv", "Attention", "Einsum", "LSTM",
                                    "GRU",    "RNN",  "Loop", "Scan",      "MoE"};
  return std::ranges::any_of(kProducts, names) ? kProductCost : 1;
}

// Either engine multiplies by a small matrix at the processor's peak, so that saves next to
// nothing.
int saving_on_cpu(Ort::ConstNode node) {
  constexpr size_t kMostSmallWeights = 1 << 19;
  const std::string type = node.GetOperatorType();
  if (type != "MatMul" && type != "Gemm") return cost_on_cpu(node);
  const Ort::ConstValueInfo weights = node.GetInputs()[1];
  const bool is_small =
      weights.IsConstantInitializer() &&
      weights.TypeInfo().GetTensorTypeAndShapeInfo().GetElementCount() <= kMostSmallWeights;
  return is_small ? 0 : kProductCost;
}

std::vector<Ort::ConstValueInfo> values_written(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> values = node.GetOutputs();
  std::erase_if(values, [](Ort::ConstValueInfo value) { return value == nullptr; });
  return values;
}

// A node is tried as a model of its own, so the checks are exactly those of loading.
std::optional<std::string> find_objection(const GraphReader& reader, Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> inputs;
  std::set<std::string> names;
  for (const Ort::ConstValueInfo& value : values_read(node)) {
    if (!read_info(value))
      return fmt::format("{} is not made of numbers or bools", quote(value.GetName()));
    if (names.insert(value.GetName()).second) inputs.push_back(value);
  }
  try {
    const runtime::Script checked(reader.read({node}, inputs, values_written(node)));
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

// ONNX Runtime offers a subgraph before its node. One whose node we take stays as it is.
bool goes_with_its_node(Ort::ConstGraph graph) {
  const Ort::ConstNode parent = graph.GetParentNode();
  return parent != nullptr &&
         std::ranges::all_of(concatenated(values_read(parent), values_written(parent)),
                             can_cross) &&
         !find_objection(GraphReader(graph, false), parent);
}

class Claimer {
 public:
  Claimer(Ort::ConstGraph graph, const std::function<void(const std::string&)>& explain)
      : explain_(explain) {
    const GraphReader reader(graph, false);
    std::unordered_map<std::string, int> producers;
    for (const Ort::ConstNode& node : graph.GetNodes()) {
      const int index = length(entries_);
      entries_.push_back({node, node.GetEpName().empty()});
      for (const Ort::ConstValueInfo& value : values_read(node)) {
        const auto producer = producers.find(value.GetName());
        if (!value.IsConstantInitializer())
          edges_.push_back(
              {producer != producers.end() ? producer->second : kOutside, index, value});
      }
      for (const Ort::ConstValueInfo& value : values_written(node)) {
        producers[value.GetName()] = index;
        if (value.IsGraphOutput()) edges_.push_back({index, kOutside, value});
      }
      if (!entries_[index].is_claimed) continue;
      if (const std::optional<std::string> objection = find_objection(reader, node))
        leave(index, *objection);
    }
  }

  std::vector<Nodes> groups(bool is_gpu) && {
    do {
      assign_levels();
    } while (leave_awkward_borders() || (is_gpu ? leave_small_islands() : leave_small_groups()));
    std::map<int, Nodes> by_level;
    for (const Entry& entry : entries_) {
      if (entry.is_claimed) by_level[entry.level].push_back(entry.node);
    }
    return map_to_vector(by_level, [](const auto& group) { return group.second; });
  }

 private:
  static constexpr int kOutside = -1;

  struct Entry {
    Ort::ConstNode node;
    bool is_claimed;
    int level = 0;  // The most times that any path to the node enters a claimed one from outside.
  };

  struct Edge {
    int from;
    int to;
    Ort::ConstValueInfo value;
  };

  bool is_claimed(int index) const { return index != kOutside && entries_[index].is_claimed; }
  bool is_inner(const Edge& edge) const {
    return is_claimed(edge.from) && is_claimed(edge.to) &&
           entries_[edge.from].level == entries_[edge.to].level;
  }

  bool leave(int index, const std::string& why) {
    if (!is_claimed(index)) return false;
    entries_[index].is_claimed = false;
    const Ort::ConstNode node = entries_[index].node;
    explain_(fmt::format("left {} {} to ONNX Runtime: {}", printable(node.GetOperatorType()),
                         quote(node.GetName()), why));
    return true;
  }

  void assign_levels() {
    for (Entry& entry : entries_) entry.level = 0;
    for (const auto& [from, to, value] : edges_) {
      if (from == kOutside || to == kOutside) continue;
      entries_[to].level = std::max(
          entries_[to].level, entries_[from].level + (is_claimed(to) && !is_claimed(from) ? 1 : 0));
    }
  }

  bool leave_awkward_borders() {
    bool has_left = false;
    for (const Edge& edge : edges_) {
      if (is_inner(edge) || can_cross(edge.value)) continue;
      const std::string why = quote(edge.value.GetName()) +
                              " is a sequence, an optional or packed, and cannot be handed over";
      for (const int end : {edge.from, edge.to}) has_left |= leave(end, why);
    }
    return has_left;
  }

  bool leave_small_groups() {
    std::map<int, int64_t> savings;
    for (const Entry& entry : entries_) {
      if (entry.is_claimed) savings[entry.level] += saving_on_cpu(entry.node);
    }
    bool has_left = false;
    for (int index = 0; index < length(entries_) && savings.size() >= kManyGroups; ++index) {
      if (is_claimed(index) && savings[entries_[index].level] <= kCallCost)
        has_left |= leave(
            index, "it is in one of many small groups, whose calls would cost more than they save");
    }
    return has_left;
  }

  // A graph that is wholly ours is no island: its tensors may well be on the GPU already.
  bool leave_small_islands() {
    if (std::ranges::all_of(entries_, &Entry::is_claimed)) return false;
    std::vector<int> leaders = integers(0, length(entries_));
    const auto island_of = [&](int index) {
      while (leaders[index] != index) index = leaders[index] = leaders[leaders[index]];
      return index;
    };
    for (const Edge& edge : edges_) {
      if (is_inner(edge)) leaders[island_of(edge.to)] = island_of(edge.from);
    }
    std::vector<int64_t> savings(entries_.size());
    for (int index = 0; index < length(entries_); ++index)
      savings[island_of(index)] += cost_on_cpu(entries_[index].node);
    std::set<std::pair<int, std::string>> copies;
    for (const Edge& edge : edges_) {
      const bool stays_on_gpu = is_claimed(edge.from) && is_claimed(edge.to);
      for (const int end : {edge.from, edge.to}) {
        if (!stays_on_gpu && is_claimed(end) &&
            copies.emplace(island_of(end), edge.value.GetName()).second) {
          savings[island_of(end)] -= kCopyCost;
        }
      }
    }
    bool has_left = false;
    for (int index = 0; index < length(entries_); ++index) {
      if (savings[island_of(index)] <= 0)
        has_left |= leave(index, "copies to and from the GPU would cost more than it saves");
    }
    return has_left;
  }

  const std::function<void(const std::string&)>& explain_;
  std::vector<Entry> entries_;  // Each after those that it reads.
  std::vector<Edge> edges_;     // In the order of their readers.
};

}  // namespace

std::vector<Nodes> claim_groups(Ort::ConstGraph graph, bool is_gpu,
                                const std::function<void(const std::string&)>& explain) {
  return goes_with_its_node(graph) ? std::vector<Nodes>{} : Claimer(graph, explain).groups(is_gpu);
}

}  // namespace onnxfuse::ort
