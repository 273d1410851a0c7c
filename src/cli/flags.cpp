#include "cli/flags.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "core/error_context.hpp"
#include "core/names.hpp"
#include "core/text.hpp"

namespace fullwarp::cli {

void Flags::option(const std::string& name, const std::string& value_name, const std::string& help,
                   const Read& read) {
  const auto named = [name, read](const std::string& text) { with_context(name, [&] { read(text); }); };
  app_->add_option_function<std::string>(name, named, help)->type_name(value_name)->group(group_);
}

void Flags::list(const std::string& name, const std::string& value_name, const std::string& help,
                 const Read& read_item) {
  const auto read_all = [name, read_item](const std::vector<std::string>& words) {
    with_context(name, [&] {
      const std::string joined = join(words, ",");
      std::vector<std::string_view> items = split(joined, ',');
      std::erase_if(items, [](std::string_view item) { return trim(item).empty(); });
      if (items.empty()) throw InvalidInput("the list is empty");
      for (const std::string_view item : items) read_item(std::string(trim(item)));
    });
  };
  app_->add_option_function<std::vector<std::string>>(name, read_all, help)
      ->type_name(value_name)
      ->group(group_);
}

void Flags::repeated(const std::string& name, const std::string& value_name, const std::string& help,
                     const Read& read_one) {
  const auto read_all = [name, read_one](const std::vector<std::string>& values) {
    with_context(name, [&] { std::ranges::for_each(values, read_one); });
  };
  app_->add_option_function<std::vector<std::string>>(name, read_all, help)
      ->allow_extra_args(false)
      ->type_name(value_name)
      ->group(group_);
}

void Flags::time_limit(const std::string& name, const std::string& help, std::optional<Seconds>& value) {
  option(name, "T", help, [&value](const std::string& text) {
    value = parse_duration(text);
    if (value <= Seconds::zero()) throw InvalidInput("it must be above zero");
  });
}

void Flags::toggle(const std::string& name, const std::string& help, bool& value) {
  app_->add_flag(name, value, help)->group(group_);
}

void Flags::toggle(const std::string& name, const std::string& help, const std::function<void()>& on_given) {
  app_->add_flag_callback(name, on_given, help)->group(group_);
}

void Flags::operand(const std::string& name, const std::string& help, std::optional<std::string>& value) {
  app_->add_option_function<std::string>(
          name, [&value](const std::string& text) { value = text; }, help)
      ->type_name("");
}

void Flags::operands(const std::string& name, const std::string& help, std::vector<std::string>& values) {
  app_->add_option(name, values, help)->required()->type_name("");
}

void Flags::excludes(const std::string& name, const std::vector<std::string>& others) {
  for (const std::string& other : others) app_->get_option(name)->excludes(other);
}

void Flags::needs(const std::string& name, const std::string& other) { app_->get_option(name)->needs(other); }

Flags Flags::subcommand(const std::string& name, const std::string& description, const std::string& example,
                        const std::function<void()>& on_chosen) {
  app_->require_subcommand(0, 1);
  return Flags(
      *app_->add_subcommand(name, description)->footer("Example:\n  " + example)->callback(on_chosen));
}

void Flags::group(const std::string& title) { group_ = title; }

void Flags::path(const std::string& name, const std::string& value_name, const std::string& help,
                 std::optional<std::string>& value) {
  option(name, value_name, help, [&value](const std::string& text) {
    if (text.empty()) throw InvalidInput("the path is empty");
    if (text.starts_with("--"))
      throw InvalidInput(fmt::format("it needs a path, but {} follows it", quote(text)));
    value = text;
  });
}

void Flags::paths(const std::string& name, const std::string& value_name, const std::string& help,
                  std::vector<std::string>& values) {
  app_->add_option(name, values, help)->type_name(value_name)->group(group_);
}

std::int64_t Flags::count_within(std::string_view text, std::int64_t least, std::int64_t most) {
  const std::int64_t value = parse_count(text);
  if (value < least || value > most)
    throw InvalidInput(fmt::format("{} is not from {} to {}", value, least, most));
  return value;
}

Parser::Parser(const std::string& description, const std::string& version)
    : app_(std::make_unique<CLI::App>(description, "fullwarp")) {
  // Listing every exclusion would bury the help.
  class Formatter final : public CLI::Formatter {
    std::string make_option_opts(const CLI::Option* option) const override {
      return option->get_type_size() == 0 || option->get_type_name().empty() ? ""
                                                                             : " " + option->get_type_name();
    }
  };
  app_->formatter(std::make_shared<Formatter>());
  app_->set_version_flag("--version", version);
  app_->require_subcommand(0, 1);
}

Parser::~Parser() = default;

Flags Parser::add_command(const std::string& name, const std::string& description,
                          const std::string& example) {
  CLI::App* command = app_->add_subcommand(name, description)->footer("Example:\n  " + example);
  if (description.empty()) command->group("");
  return Flags(*command);
}

std::optional<std::string> Parser::parse(std::vector<std::string> arguments) {
  std::vector<std::string> commands;
  const std::string first = arguments.empty() ? "" : arguments.front();
  bool names_command = false;
  for (const CLI::App* command : app_->get_subcommands({})) {
    if (!command->get_description().empty()) commands.push_back(command->get_name());
    names_command = names_command || command->get_name() == first;
  }
  if (!first.empty() && !first.starts_with('-') && !names_command) refuse_name("command", first, commands);

  std::ranges::reverse(arguments);
  try {
    app_->parse(arguments);
  } catch (const CLI::Success& request) {
    app_->exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw InvalidInput(fmt::format("{}. See `fullwarp {}--help`", printable(error.what()),
                                   names_command ? first + " " : ""));
  }
  if (app_->get_subcommands().empty()) {
    throw InvalidInput(fmt::format("name a command: {}. See `fullwarp --help`", join(commands, ", ")));
  }
  return app_->get_subcommands().front()->get_name();
}

}  // namespace fullwarp::cli
