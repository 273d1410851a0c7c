#include "jobs/queue/journal.hpp"

#include <array>

#include "base/file_lock.hpp"
#include "base/files.hpp"
#include "base/record.hpp"
#include "base/secret_filter.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/queue/keys.hpp"
#include "jobs/store/host_files.hpp"

namespace fullwarp::jobs {
namespace {

namespace fs = std::filesystem;

// With one owner, the log needs no shared memory, and so also works on a network file system.
constexpr const char* kJournalSettings =
    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL";
constexpr std::array kJournalSteps{
    "CREATE TABLE jobs (key TEXT PRIMARY KEY, status TEXT, attempts INTEGER, failures INTEGER, device_uuid "
    "TEXT, record TEXT)"};

/// This host's file, as a copy of the one that was used last.
fs::path take_up(const fs::path& folder) {
  fs::path own = own_database(folder, "journal");
  const fs::path last = folder / read_system_file(folder / "journal.last").value_or("journal.sqlite");
  std::error_code unreadable;
  if (last == own || !fs::is_regular_file(last, unreadable)) {
    if (last != own) write_file(folder / "journal.last", own.filename().native());
    return own;
  }
  for (const char* ending : {"", "-wal"}) {
    std::error_code error;
    fs::remove(own.string() + ending, error);
    if (fs::exists(last.string() + ending, error))
      fs::copy_file(last.string() + ending, own.string() + ending, error);
    if (error) throw Error("cannot copy the journal " + quote(last.native()) + ": " + error.message());
  }
  write_file(folder / "journal.last", own.filename().native());
  return own;
}

}  // namespace

Descriptor Journal::take_over(const fs::path& folder) {
  try {
    make_folder(folder / "running");
  } catch (const Error& error) {
    throw InvalidInput(std::string(error.what()) +
                       ". The batch's journal goes there; set XDG_STATE_HOME to a folder that is writable");
  }
  // Commands can hold secrets.
  std::error_code not_ours;
  fs::permissions(folder, fs::perms::owner_all, not_ours);
  std::optional<Descriptor> lock = try_lock(folder / "runner.lock");
  if (!lock) throw InvalidInput("another fullwarp is running this batch now");
  return std::move(*lock);
}

fs::path Journal::folder_for(const std::string& path, const std::string& content) {
  std::error_code unreadable;
  const bool has_name = path != "-" && !path.starts_with("/dev/") && fs::is_regular_file(path, unreadable);
  const std::string name = has_name ? fs::weakly_canonical(path, unreadable).string() : content;
  return state_folder() / "batches" / digest(fs::current_path().string() + '\0' + name);
}

fs::path Journal::set_aside(const fs::path& folder) {
  const Descriptor lock = take_over(folder);
  const std::string own = own_database(folder, "journal");
  std::error_code error;
  fs::rename(own + "-wal", own + ".damaged-wal", error);
  fs::rename(own, own + ".damaged", error);
  if (error)
    throw Error("cannot rename the damaged journal " + printable(own) + ": " + error.message() +
                ". Delete it");
  return own + ".damaged";
}

Journal::Journal(const fs::path& folder)
    : folder_(folder),
      lock_(take_over(folder)),
      database_(take_up(folder), kJournalSettings, kJournalSteps),
      put_(database_.prepare("REPLACE INTO jobs VALUES (?, NULLIF(?, ''), ?, ?, ?, ?)")) {}

std::map<std::string, Journal::Entry> Journal::entries() const {
  std::map<std::string, Entry> entries;
  for (Statement row =
           database_.prepare("SELECT key, status, attempts, failures, device_uuid, record FROM jobs");
       row.step();) {
    Entry& entry = entries[std::string(row.bytes(0))];
    entry = {{}, row.integer(2).value_or(0), row.integer(3).value_or(0), std::string(row.bytes(4))};
    try {
      entry.record = Record::parse(row.bytes(5)).as<records::Job>();
    } catch (const InvalidInput& error) {
      throw DamagedDatabase(printable(own_database(folder_, "journal").native()) + ": " + error.what());
    }
    if (!row.bytes(1).empty()) entry.status = row.bytes(1);
  }
  return entries;
}

void Journal::put(const std::string& key, const Entry& entry) {
  put_.with(key, entry.status.value_or(""), entry.attempts, entry.failures, entry.device_uuid,
            SecretFilter().hide(Record::of(entry.record)).line())
      .step();
}

void Journal::add_waiting(const std::vector<std::string>& keys) {
  const std::string blank = Record::of(records::Job()).line();
  Statement add = database_.prepare("INSERT OR IGNORE INTO jobs VALUES (?, NULL, 0, 0, '', ?)");
  database_.execute("BEGIN");
  for (const std::string& key : keys) add.with(key, blank).step();
  database_.execute("COMMIT");
}

void Journal::erase(const std::string& key) {
  database_.prepare("DELETE FROM jobs WHERE key = ?").with(key).step();
}

void Journal::clear() {
  database_.execute("DELETE FROM jobs");
  std::error_code ignored;
  fs::remove_all(folder_ / "running", ignored);
}

}  // namespace fullwarp::jobs
