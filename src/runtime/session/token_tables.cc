#include "runtime/session/token_tables.h"

#include <bit>

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::runtime {
namespace {

// Eight for each doubling. Finer steps among small counts would save a GPU little, and would give a
// batcher more shapes than a plan keeps bindings for.
int64_t rounded_count(int64_t count) {
  constexpr int64_t kLeastStep = 128;
  return round_up(count, std::max<int64_t>(std::bit_floor<uint64_t>(count) / 8, kLeastStep));
}

/// Which tokens are computed.
class TokenSet {
 public:
  explicit TokenSet(const Tensor& mask)
      : rows_(mask.shape()[0]), length_(mask.shape()[1]), has_(mask.size()), counts_(rows_) {
    const size_t width = size_of(mask.dtype());
    width == 1   ? read<uint8_t>(mask)
    : width == 2 ? read<uint16_t>(mask)
    : width == 4 ? read<uint32_t>(mask)
                 : read<uint64_t>(mask);
  }

  int64_t count() const { return std::accumulate(counts_.begin(), counts_.end(), int64_t{0}); }

  void fill_rows_padded_at(compiler::RowEnds ends) {
    for (int64_t row = 0; row < rows_; ++row) {
      const std::span own = of_row(row);
      if ((ends.first && own.front() == 0) || (ends.last && own.back() == 0)) add(row, length_);
    }
  }

  // Evenly, for attention's work grows with the square of a row's length.
  void grow_to(int64_t wanted) {
    for (int64_t left = wanted - count(); left > 0;) {
      const int64_t share = ceil_div(left, rows_);
      for (int64_t row = 0; row < rows_; ++row) left -= add(row, std::min(share, left));
    }
  }

  void store_in(Store& store) {
    const int64_t total = count();
    const auto make = [&](TokenTable table, Shape shape) {
      const Tensor tensor = Tensor::empty(DType::Int32, std::move(shape));
      // No size is declared, so all are taken to change.
      static const auto kAllDynamic = std::make_shared<const Hint>();
      store[table_key(table)] = {tensor, kAllDynamic};
      return tensor.values<int32_t>();
    };
    const std::span tokens = make(TokenTable::Tokens, {2, total});
    const std::span slots = make(TokenTable::Slots, {rows_, length_});
    const std::span extents = make(TokenTable::Extents, {rows_, 1, 1, 2});
    std::ranges::fill(slots, -1);
    bool has_gaps = false;
    for (int32_t row = 0, slot = 0; row < rows_; ++row) {
      extents[2 * row] = counts_[row];
      extents[2 * row + 1] = slot;
      const std::span own = of_row(row);
      for (int32_t position = 0, end = slot + counts_[row]; slot < end; ++position) {
        has_gaps |= own[position] == 0;
        if (own[position] == 0) continue;
        tokens[slot] = row;
        tokens[total + slot] = position;
        slots[row * length_ + position] = slot++;
      }
    }
    if (!has_gaps && is_binary_) return;
    const std::span positions = make(TokenTable::Positions, {rows_, length_});
    for (int64_t row = 0; row < rows_; ++row) {
      const std::span own = tokens.subspan(total + extents[2 * row + 1], counts_[row]);
      const std::span all = positions.subspan(row * length_, length_);
      std::fill(std::ranges::copy(own, all.begin()).out, all.end(), own.empty() ? 0 : own.back());
    }
  }

 private:
  std::span<uint8_t> of_row(int64_t row) { return std::span(has_).subspan(row * length_, length_); }

  // By their bits, so a negative zero counts as real, which is harmless.
  template <typename Bits>
  void read(const Tensor& mask) {
    constexpr std::array kOne{1.0};
    const auto* elements = static_cast<const Bits*>(mask.data());
    std::transform(elements, elements + mask.size(), has_.begin(), [](Bits x) { return x != 0; });
    const Bits one = *static_cast<const Bits*>(Tensor::from_doubles(mask.dtype(), {}, kOne).data());
    for (int64_t row = 0; row < rows_; ++row)
      counts_[row] = static_cast<int32_t>(std::ranges::count(of_row(row), 1));
    is_binary_ = std::count(elements, elements + mask.size(), one) == count();
  }

  // Up to that many of the row's first that are missing. Gives how many.
  int64_t add(int64_t row, int64_t most) {
    const int64_t added = std::min(most, length_ - counts_[row]);
    auto next = of_row(row).begin();
    for (int64_t left = added; left > 0; ++next) left -= 1 - std::exchange(*next, 1);
    counts_[row] += static_cast<int32_t>(added);
    return added;
  }

  int64_t rows_;
  int64_t length_;
  std::vector<uint8_t> has_;
  std::vector<int32_t> counts_;
  bool is_binary_ = false;
};

}  // namespace

int find_mask(const Script& script, const std::string& name) {
  if (name.empty()) return kNoSlot;
  const auto input = std::ranges::find(script.inputs, name, &ValueInfo::name);
  if (input == script.inputs.end()) {
    fail<InputError>(
        "skip_padding is {}, but the model's inputs are {}", quote(name),
        join(script.inputs, ", ", [](const ValueInfo& each) { return quote(each.name); }));
  }
  if (input->is_sequence || input->is_optional || !kComputable.has(input->dtype) ||
      (input->shape && input->shape->size() != 2)) {
    fail<InputError>("skip_padding is {}, which is {}; name a mask of [rows, positions]",
                     quote(name), input->describe());
  }
  return script.input_slots[input - script.inputs.begin()];
}

int64_t store_token_tables(Store& store, const Tensor& mask, compiler::RowEnds ends, bool rounds) {
  store.erase(store.lower_bound(table_key(TokenTable::Tokens)),
              store.upper_bound(table_key(TokenTable::Positions)));
  if (mask.size() == 0 || mask.size() > INT32_MAX) return 0;
  TokenSet tokens(mask);
  tokens.fill_rows_padded_at(ends);
  const int64_t count = rounds ? rounded_count(tokens.count()) : tokens.count();
  if (count == 0 || count >= mask.size()) return 0;
  tokens.grow_to(count);
  tokens.store_in(store);
  return mask.size() - count;
}

}  // namespace onnxfuse::runtime
