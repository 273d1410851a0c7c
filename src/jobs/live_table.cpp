#include "jobs/live_table.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/units.hpp"
#include "command/console.hpp"

namespace fullwarp::jobs {

using namespace command;

namespace {

void show_batch(const LiveView& view) {
  std::size_t name_width = 0;
  std::size_t place_width = 0;
  for (const LiveView::Row& row : view.running) {
    name_width = std::max(name_width, display_width(row.name));
    place_width = std::max(place_width, row.place.size());
  }
  std::vector<std::string> lines{fmt::format("{} of {} ended, {} running, {:.0f} s", view.ended, view.total,
                                             view.running.size(), view.elapsed_s)};
  for (const LiveView::Row& row : view.running) {
    lines.push_back(fmt::format("  {:{}}  {:{}}  {:6.0f} s{:12}{:>10}  {}", row.name, name_width, row.place,
                                place_width, row.elapsed_s,
                                row.expected_s ? fmt::format(" of ~{:.0f} s", *row.expected_s) : "",
                                row.memory_bytes ? format_bytes(*row.memory_bytes) : "", row.state));
  }
  show_progress_lines(lines);
}

}  // namespace

Listeners batch_listeners(bool jobs_print) {
  if (shows_live_progress() && !jobs_print) return {[](std::string_view) {}, log, show_batch};
  return {[=](std::string_view event) { jobs_print ? log(event) : show_progress(event); }, log,
          [](const LiveView&) {}};
}

}  // namespace fullwarp::jobs
