#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "load/net/fetch.hpp"
#include "load/plan/workload.hpp"

namespace fullwarp::load {

/// Fills a workload with payloads, within the memory budget.
class Preparation {
 public:
  Preparation(Workload& workload, std::size_t shares, const Progress& progress);

  [[nodiscard]] Workload& workload() { return workload_; }
  [[nodiscard]] std::size_t budget() const { return budget_; }

  /// False if the budget has no room for it, or for any after it. Throws if it is the first.
  bool add(Message message);
  /// Calls `make` for one after another while there is room, and warns of those left out.
  void add_each(std::size_t count, const std::function<Message(std::size_t)>& make);
  void warn_of_budget(std::size_t wanted);
  /// The files of `--body`, each as the body of such a message, before any that it has.
  void add_bodies(const std::string& path, const Message& empty);

  /// The file, or the folder's files in order. With `extensions`, only those files of a folder that have one.
  [[nodiscard]] std::vector<std::filesystem::path> files_at(const std::string& path,
                                                            const std::vector<std::string>& extensions = {});

  /// A fault's detail is safe to show.
  [[nodiscard]] Fetched ask(Message message) const;

 private:
  Workload& workload_;
  const Progress& progress_;
  std::size_t budget_, used_ = 0;
  bool is_full_ = false;
};

void prepare_http(Preparation& preparation);
void prepare_prompts(Preparation& preparation);
void prepare_tensors(Preparation& preparation);

[[nodiscard]] std::string describe(const Fault& fault);

}  // namespace fullwarp::load
