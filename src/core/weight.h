#pragma once

#include <any>
#include <functional>
#include <memory>
#include <optional>

#include "onnxfuse/tensor.h"
#include "platform/digest.h"
#include "platform/mutex.h"

namespace onnxfuse {

/// A dense constant on the host, whose elements can be dropped once a back end holds them in a
/// form of its own.
class Weight {
  struct Contents;

 public:
  /// A weight as a back end reads it.
  using Form = std::shared_ptr<const Tensor>;

  /// `place` is given for elements in a mapped file, and stands for the file and the offset.
  explicit Weight(Tensor tensor, std::optional<Digest> place = {});

  DType dtype() const { return type_; }
  const Shape& shape() const { return shape_; }
  int64_t bytes() const;

  /// Unique in the process, except among weights that have been merged.
  uint64_t id() const;

  /// The elements, restored if they were retired.
  Tensor tensor() const;

  /// Lets go of the elements, which `restore` can make again.
  void retire(std::function<Tensor()> restore);

  /// Retires elements that nothing can make again to a file, if one can be written.
  void spill();

  bool is_mapped() const { return place_.has_value(); }

  /// Lets the system take back the pages of a mapped file, which are read again if needed.
  void evict_pages() const;

  /// The form that `key` stands for. It is made only if nobody still holds one.
  template <typename Key>
  Form in_form(const Key& key, const std::function<Form()>& make) {
    const auto matches = [&](const std::any& other) {
      const Key* same_type = std::any_cast<Key>(&other);
      return same_type != nullptr && *same_type == key;
    };
    return find_or_make(key, matches, make);
  }

  /// Equal for weights that may be equal. It reads few of the elements.
  Digest fingerprint() const;

  using Twin = std::weak_ptr<Contents>;
  Twin as_twin() const { return contents_; }

  /// If the twin, which has the same fingerprint, is equal, takes its elements, forms and id. Only
  /// for a weight that is not yet in use.
  bool merge_with(const Twin& twin);

 private:
  Form find_or_make(std::any key, const std::function<bool(const std::any&)>& matches,
                    const std::function<Form()>& make);

  DType type_;
  Shape shape_;
  std::optional<Digest> place_;
  std::shared_ptr<Contents> contents_;
};

using WeightPtr = std::shared_ptr<Weight>;

}  // namespace onnxfuse
