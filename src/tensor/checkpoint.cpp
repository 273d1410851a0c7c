#include "tensor/checkpoint.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/error_context.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace fullwarp::safetensors {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFileEnd = ".safetensors", kIndexEnd = ".safetensors.index.json";

/// Only "model" and that ending, if the folder has it.
std::vector<fs::path> files_ending_in(const fs::path& folder, std::string_view end) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name == std::string("model").append(end)) return {entry.path()};
    if (name.ends_with(end) && !name.starts_with('.')) paths.push_back(entry.path());
  }
  if (error) throw InvalidInput(fmt::format("cannot read {}: {}", quote(folder.native()), error.message()));
  std::ranges::sort(paths);
  return paths;
}

/// Without an index, only names such as "model-00001-of-00004" show that a download is not complete.
void require_every_shard(const std::vector<fs::path>& files) {
  for (const fs::path& file : files) {
    const std::string name = file.stem();
    const std::size_t at = name.rfind("-of-");
    if (at == std::string::npos) continue;
    std::ptrdiff_t total = 0;
    std::from_chars(name.data() + at + 4, name.data() + name.size(), total);
    const auto count = std::ranges::count_if(
        files, [&](const fs::path& other) { return other.stem().native().ends_with(name.substr(at)); });
    if (count < total)
      throw InvalidInput(fmt::format("the folder {} has only {} of its {} shards",
                                     quote(file.parent_path().native()), count, total));
  }
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& path) {
  if (std::error_code unreadable; !fs::is_directory(path, unreadable)) {
    path.native().ends_with(kIndexEnd) ? add_index(path) : add_file(path);
    return;
  }
  const std::vector<fs::path> indexes = files_ending_in(path, kIndexEnd);
  const std::vector<fs::path> files = files_ending_in(path, kFileEnd);
  if (files.empty())
    throw InvalidInput(fmt::format("the folder {} has no .safetensors file", quote(path.native())));
  // transformers prefers the single file, too. Saving it leaves an earlier index behind.
  if (indexes.empty() || files.front().filename() == "model.safetensors") {
    require_every_shard(files);
    for (const fs::path& file : files) add_file(file);
  } else if (indexes.size() == 1) {
    add_index(indexes.front());
  } else {
    throw InvalidInput(fmt::format("the folder has several models. Give the one that you mean, such as {}",
                                   quote(indexes.front().native())));
  }
}

void Checkpoint::add_index(const fs::path& index) {
  const std::string text = read_file(index, 256 * kMiB);
  const auto json =
      with_context(printable(index.native()), [&] { return parse_json_object<nlohmann::json>(text); });
  const auto places = json.find("weight_map");
  if (places == json.end() || !places->is_object() ||
      !std::ranges::all_of(*places, [](const auto& file) { return file.is_string(); }))
    throw InvalidInput(fmt::format("{} has no `weight_map` from tensors to files", quote(index.native())));
  std::map<std::string, const Reader*> shards;
  for (const auto& [name, file] : places->get<std::map<std::string, std::string>>()) {
    const Reader*& shard = shards[file];
    if (shard == nullptr) shard = &files_.emplace_back(index.parent_path() / file);
    tensors_[name] = shard;
  }
  // transformers loads all that a shard holds, even what the index forgot.
  for (const Reader& shard : files_) {
    for (const auto& [name, entry] : shard.header().tensors) tensors_.try_emplace(name, &shard);
  }
}

void Checkpoint::add_file(const fs::path& path) {
  const Reader& file = files_.emplace_back(path);
  for (const auto& [name, entry] : file.header().tensors) {
    if (!tensors_.try_emplace(name, &file).second)
      throw InvalidInput(
          fmt::format("{} and another file both hold the tensor {}. Give the file that you mean",
                      quote(path.native()), quote(name)));
  }
}

}  // namespace fullwarp::safetensors
