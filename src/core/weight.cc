#include "core/weight.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "core/storage.h"
#include "core/util.h"
#include "platform/spill.h"

namespace onnxfuse {
namespace {

uint64_t next_id() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

std::string_view as_text(const Tensor& dense) {
  return {static_cast<const char*>(dense.data()), dense.bytes()};
}

}  // namespace

struct Weight::Contents {
  const uint64_t id = next_id();

  Mutex mutex;
  std::optional<Tensor> tensor;
  std::function<Tensor()> restore;

  // After retirement, the elements that somebody else still holds.
  std::weak_ptr<const void> borrowed_owner;
  const void* borrowed_data = nullptr;

  Mutex forms_mutex;  // Held while one is made, which takes the other.
  std::vector<std::pair<std::any, std::weak_ptr<const Tensor>>> forms;

  Tensor elements(DType type, const Shape& shape) {
    const std::scoped_lock lock(mutex);
    if (tensor) return *tensor;
    if (auto owner = borrowed_owner.lock())
      return Tensor::wrap(type, shape, borrowed_data, {}, {}, std::move(owner));
    Tensor restored = restore();
    lend(restored);
    return restored;
  }

  void lend(const Tensor& lent) {
    borrowed_owner = Storage::owner_of(lent);
    borrowed_data = lent.data();
  }
};

Weight::Weight(Tensor tensor, std::optional<Digest> place)
    : type_(tensor.dtype()),
      shape_(tensor.shape()),
      place_(place),
      contents_(std::make_shared<Contents>()) {
  contents_->tensor = std::move(tensor);
}

int64_t Weight::bytes() const { return product_of(shape_) * static_cast<int64_t>(size_of(type_)); }
uint64_t Weight::id() const { return contents_->id; }
Tensor Weight::tensor() const { return contents_->elements(type_, shape_); }

void Weight::retire(std::function<Tensor()> restore) {
  if (place_) return evict_pages();
  const std::scoped_lock lock(contents_->mutex);
  if (!contents_->tensor) return;
  contents_->lend(*contents_->tensor);
  contents_->restore = std::move(restore);
  contents_->tensor.reset();
}

void Weight::spill() {
  if (const std::scoped_lock lock(contents_->mutex); place_ || !contents_->tensor) return;
  const Tensor elements = tensor();
  if (const auto copy = onnxfuse::spill(std::as_bytes(std::span(as_text(elements))))) {
    retire([copy, type = type_, shape = shape_] {
      return Tensor::wrap(type, shape, copy.get(), {}, {}, copy);
    });
  }
}

void Weight::evict_pages() const {
  if (!place_) return;
  const Tensor mapped = tensor();
  const size_t lead = reinterpret_cast<uintptr_t>(mapped.data()) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<std::byte*>(mapped.data()) - lead, lead + mapped.bytes(), MADV_DONTNEED);
}

Weight::Form Weight::find_or_make(std::any key, const std::function<bool(const std::any&)>& matches,
                                  const std::function<Form()>& make) {
  const std::scoped_lock lock(contents_->forms_mutex);
  auto& forms = contents_->forms;
  std::erase_if(forms, [](const auto& entry) { return entry.second.expired(); });
  for (const auto& [other, held] : forms) {
    if (Form form = matches(other) ? held.lock() : nullptr) return form;
  }
  Form form = make();
  forms.emplace_back(std::move(key), form);
  return form;
}

Digest Weight::fingerprint() const {
  constexpr size_t kSampleBytes = 4096;
  const std::string declared = describe(type_, shape_);
  if (place_) return Digest::of(declared + " in a file " + place_->hex());
  const Tensor elements = tensor();
  const std::string_view all = as_text(elements);
  const size_t sample = std::min(all.size(), kSampleBytes);
  return Digest::of(declared + " in memory " + Digest::of(all.substr(0, sample)).hex() +
                    Digest::of(all.substr(all.size() - sample)).hex());
}

bool Weight::merge_with(const Twin& twin) {
  std::shared_ptr<Contents> other = twin.lock();
  if (!other || (!place_ && as_text(other->elements(type_, shape_)) != as_text(tensor())))
    return false;
  contents_ = std::move(other);
  return true;
}

}  // namespace onnxfuse
