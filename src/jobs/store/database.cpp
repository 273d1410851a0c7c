#include "jobs/store/database.hpp"

#include <fmt/core.h>
#include <sqlite3.h>

#include "base/text.hpp"

namespace fullwarp::jobs {
namespace {

void check_sqlite(int status, sqlite3* database) {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  const std::string message =
      fmt::format("{}: {}", printable(sqlite3_db_filename(database, "main")), sqlite3_errmsg(database));
  // Our SQL is fixed, so a plain error means that a table or a column is not as it was made.
  if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB || status == SQLITE_ERROR)
    throw DamagedDatabase(message);
  const bool may_be_full = status == SQLITE_FULL || status == SQLITE_IOERR;
  throw Error(may_be_full ? message + ". Check that its disk has room" : message);
}

}  // namespace

Statement::Statement(sqlite3* database, std::string_view sql)
    : database_(database), statement_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* prepared = nullptr;
  check_sqlite(sqlite3_prepare_v2(database, sql.data(), static_cast<int>(sql.size()), &prepared, nullptr),
               database);
  statement_.reset(prepared);
}

void Statement::reset() { sqlite3_reset(statement_.get()); }

bool Statement::step() {
  const int status = sqlite3_step(statement_.get());
  check_sqlite(status, database_);
  return status == SQLITE_ROW;
}

void Statement::bind(int place, std::int64_t value) {
  check_sqlite(sqlite3_bind_int64(statement_.get(), place, value), database_);
}

void Statement::bind(int place, const std::optional<std::int64_t>& value) {
  value ? bind(place, *value) : check_sqlite(sqlite3_bind_null(statement_.get(), place), database_);
}

void Statement::bind(int place, double value) {
  check_sqlite(sqlite3_bind_double(statement_.get(), place, value), database_);
}

// NOLINTBEGIN(performance-no-int-to-ptr): SQLITE_TRANSIENT is such a cast.
void Statement::bind(int place, const std::string& text) {
  check_sqlite(
      sqlite3_bind_text64(statement_.get(), place, text.data(), text.size(), SQLITE_TRANSIENT, SQLITE_UTF8),
      database_);
}

void Statement::bind(int place, std::span<const std::byte> blob) {
  check_sqlite(sqlite3_bind_blob64(statement_.get(), place, blob.data(), blob.size(), SQLITE_TRANSIENT),
               database_);
}
// NOLINTEND(performance-no-int-to-ptr)

std::optional<std::int64_t> Statement::integer(int column) const {
  if (sqlite3_column_type(statement_.get(), column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_int64(statement_.get(), column);
}

double Statement::real(int column) const { return sqlite3_column_double(statement_.get(), column); }

std::string_view Statement::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_.get(), column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement_.get(), column))};
}

void Database::open(const std::filesystem::path& path, int flags, Milliseconds wait_for_locks) {
  sqlite3* opened = nullptr;
  const int status = sqlite3_open_v2(path.c_str(), &opened, flags, nullptr);
  database_.reset(opened);
  if (status != SQLITE_OK)
    throw Error(fmt::format("{}: {}", printable(path.native()), sqlite3_errstr(status)));
  sqlite3_busy_timeout(opened, static_cast<int>(wait_for_locks.count()));
}

Database::Database(const std::filesystem::path& path) : database_(nullptr, sqlite3_close_v2) {
  // Another host's profiles are not worth a long wait.
  open(path, SQLITE_OPEN_READONLY, Milliseconds(500));
}

Database::Database(const std::filesystem::path& path, const char* settings,
                   std::span<const char* const> steps)
    : database_(nullptr, sqlite3_close_v2) {
  open(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, Seconds(10));
  execute(settings);
  if (version() == std::ssize(steps)) return;
  // Another process may be upgrading it too, so the version is read again under the lock.
  execute("BEGIN IMMEDIATE");
  const std::int64_t found = version();
  if (found < 0 || found > std::ssize(steps)) {
    throw Error(fmt::format("{}: it has version {} of its format, and this fullwarp reads version {}",
                            printable(path.native()), found, steps.size()));
  }
  for (const char* step : steps.subspan(static_cast<std::size_t>(found))) execute(step);
  execute(fmt::format("PRAGMA user_version = {}; COMMIT", steps.size()));
}

std::int64_t Database::version() const {
  Statement query = prepare("PRAGMA user_version");
  return query.step() ? query.integer(0).value_or(0) : 0;
}

void Database::execute(const std::string& sql) {
  check_sqlite(sqlite3_exec(database_.get(), sql.c_str(), nullptr, nullptr, nullptr), database_.get());
}

}  // namespace fullwarp::jobs
