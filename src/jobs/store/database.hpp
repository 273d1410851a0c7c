#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/units.hpp"
#include "fullwarp/core/error.hpp"

struct sqlite3;
struct sqlite3_stmt;

// A small front for SQLite. Every failure throws an `Error` that names the file.
namespace fullwarp::jobs {

/// The file's content is at fault, and not the disk or a lock.
class DamagedDatabase : public Error {
 public:
  using Error::Error;
};

class Statement {
 public:
  Statement(sqlite3* database, std::string_view sql);

  /// Resets the statement, and binds these values to its parameters.
  template <class... Values>
  Statement& with(const Values&... values) {
    reset();
    int place = 0;
    (bind(++place, values), ...);
    return *this;
  }

  /// Moves to the next row. False at the end.
  bool step();

  [[nodiscard]] std::optional<std::int64_t> integer(int column) const;
  [[nodiscard]] double real(int column) const;
  /// A text or a blob. It is valid until the next step.
  [[nodiscard]] std::string_view bytes(int column) const;

 private:
  void reset();
  void bind(int place, std::int64_t value);
  void bind(int place, const std::optional<std::int64_t>& value);
  void bind(int place, double value);
  void bind(int place, const std::string& text);
  void bind(int place, std::span<const std::byte> blob);

  sqlite3* database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_;
};

class Database {
 public:
  /// `steps[n]` is the SQL that takes a file from version n, where 0 is a new one, to the next. A file of a
  /// later version is refused, and left as it is.
  Database(const std::filesystem::path& path, const char* settings, std::span<const char* const> steps);

  /// Opens an existing file, read-only.
  explicit Database(const std::filesystem::path& path);

  void execute(const std::string& sql);
  [[nodiscard]] Statement prepare(std::string_view sql) const { return {database_.get(), sql}; }

 private:
  void open(const std::filesystem::path& path, int flags, Milliseconds wait_for_locks);
  [[nodiscard]] std::int64_t version() const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
};

}  // namespace fullwarp::jobs
