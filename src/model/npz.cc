#include "model/npz.h"

#include <minizip/unzip.h>

#include <array>

#include "core/fail.h"
#include "model/npy.h"

namespace onnxfuse::model {
namespace {

void check_zip(bool holds) {
  if (!holds) fail<InputError>("it is damaged, or is not an .npz file; write one with numpy.savez");
}

std::string member_name(unzFile archive) {
  unz_file_info64 info{};
  check_zip(unzGetCurrentFileInfo64(archive, &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK);
  std::string name(info.size_filename, '\0');
  check_zip(unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(), nullptr, 0, nullptr,
                                    0) == UNZ_OK);
  return name;
}

// Piece by piece, for the size that an archive states need not be true.
std::string member_content(unzFile archive) {
  check_zip(unzOpenCurrentFile(archive) == UNZ_OK);
  std::string content;
  std::array<char, 1 << 16> piece;
  while (const int count = unzReadCurrentFile(archive, piece.data(), piece.size())) {
    check_zip(count > 0);
    content.append(piece.data(), count);
  }
  check_zip(unzCloseCurrentFile(archive) == UNZ_OK);
  return content;
}

}  // namespace

NamedTensors read_npz(const std::filesystem::path& path) {
  constexpr std::string_view kSuffix = ".npy";
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(path.c_str()), unzClose);
  check_zip(archive != nullptr);
  NamedTensors tensors;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    check_zip(status == UNZ_OK);
    std::string name = member_name(archive.get());
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    try {
      tensors.emplace_back(name, parse_npy(member_content(archive.get())));
    } catch (const InputError& error) {
      fail<InputError>("array {}: {}", quote(name), error.what());
    }
  }
  return tensors;
}

}  // namespace onnxfuse::model
