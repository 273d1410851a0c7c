#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "load/net/fetch.hpp"
#include "load/plan/prepared_load.hpp"

namespace fullwarp::load {

/// Fills a prepared load with payloads, within the memory budget.
class PayloadBuilder {
 public:
  PayloadBuilder(PreparedLoad& prepared, std::size_t load_count, const Progress& progress);

  [[nodiscard]] PreparedLoad& prepared() { return prepared_; }
  [[nodiscard]] std::size_t budget() const { return budget_; }

  /// False if the budget has no room for it, or for any after it. Throws if it is the first.
  bool add(HttpRequest message);
  /// Calls `make` for one after another while there is room, and warns of those left out.
  void add_each(std::size_t count, const std::function<HttpRequest(std::size_t)>& make);
  void warn_of_budget(std::size_t wanted);
  /// The files of `--body`, each as the body of such a message, before any that it has.
  void add_bodies(const std::string& path, const HttpRequest& empty);

  /// The file, or the folder's files in order. With `extensions`, only those files of a folder that have one.
  [[nodiscard]] std::vector<std::filesystem::path> files_at(const std::string& path,
                                                            const std::vector<std::string>& extensions = {});

  /// Sends one request for metadata. The detail of a failure has no secrets.
  [[nodiscard]] Fetched ask(HttpRequest message) const;

 private:
  PreparedLoad& prepared_;
  const Progress& progress_;
  std::size_t budget_, used_ = 0;
  bool is_full_ = false;
};

void prepare_http(PayloadBuilder& builder);
void prepare_prompts(PayloadBuilder& builder);
void prepare_tensors(PayloadBuilder& builder);

}  // namespace fullwarp::load
