#include "platform/disk_cache.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>
#include <vector>

namespace onnxfuse {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "kernel-";
constexpr size_t kSealSize = 32;

// An entry begins with this, so that one which is cut short, altered or misnamed is not believed.
std::string seal(const Digest& key, const std::string& content) {
  return Digest::of(key.hex() + content).hex();
}

fs::path variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

fs::path cache_folder() {
  if (const fs::path chosen = variable("ONNXFUSE_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path xdg = variable("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "onnxfuse";
  const fs::path home = variable("HOME");
  return home.empty() ? home : home / ".cache/onnxfuse";
}

fs::path DiskCache::path_of(const Digest& key) const {
  return folder_ / (std::string(kPrefix) + key.hex());
}

std::optional<std::string> DiskCache::read(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  std::ostringstream buffer;
  buffer << std::ifstream(path_of(key), std::ios::binary).rdbuf();
  const std::string entry = std::move(buffer).str();
  std::string content = entry.substr(std::min(kSealSize, entry.size()));
  if (!entry.starts_with(seal(key, content))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path_of(key), fs::file_time_type::clock::now(), ignored);
  return content;
}

void DiskCache::write(const Digest& key, const std::string& content) const {
  if (folder_.empty()) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  const fs::path draft = fmt::format("{}.{:08x}", path_of(key).string(), std::random_device()());
  if (std::ofstream(draft, std::ios::binary) << seal(key, content) << content << std::flush) {
    fs::rename(draft, path_of(key), error);
  }
  fs::remove(draft, error);
}

void DiskCache::trim() const {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  uintmax_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::end(file);
       file.increment(error)) {
    std::error_code vanished;
    const uintmax_t size = file->file_size(vanished);
    // The folder may hold other people's files.
    if (vanished || !file->path().filename().string().starts_with(kPrefix)) continue;
    entries.emplace_back(file->last_write_time(vanished), size, file->path());
    total += size;
  }
  std::ranges::sort(entries);
  for (const auto& [time, size, path] : entries) {
    if (total <= limit_) break;
    fs::remove(path, error);
    total -= size;
  }
}

}  // namespace onnxfuse
