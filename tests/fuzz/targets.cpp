#include "fuzz/targets.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdlib>

#include "base/memory_file.hpp"
#include "jobs/queue/job_files.hpp"
#include "load/api/replies.hpp"
#include "load/api/tensor_api.hpp"
#include "load/net/grpc_reply.hpp"
#include "load/payload/array.hpp"
#include "load/schedule/schedule_files.hpp"
#include "report/compose.hpp"
#include "report/formats/formats.hpp"
#include "report/results_file.hpp"
#include "support/catalog.hpp"
#include "tensor/npy.hpp"
#include "tensor/safetensors.hpp"
#include "verify/playbook/gguf.hpp"

namespace fullwarp::fuzz {
namespace {

using namespace std::string_literals;

template <class Number>
std::string raw(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.data(), bytes.size()};
}

std::string counted(const std::string& text) { return raw(text.size()) + text; }

std::string path_of(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

void read_safetensors(std::string_view input) {
  const Descriptor file = memory_file(std::string(input));
  const safetensors::Reader reader(path_of(file));
  for (const auto& [name, entry] : reader.header().tensors) static_cast<void>(reader.read_bytes(entry));
  static_cast<void>(load::read_safetensors(path_of(file)));
}

void read_npy(std::string_view input) { static_cast<void>(parse_npy(input)); }

void read_gguf(std::string_view input) {
  static_cast<void>(verify::read_gguf_header(path_of(memory_file(std::string(input)))));
}

/// What a reply comes to must not depend on how the network cut it up.
template <class Read>
void require_same_in_pieces(std::string_view input, Read read) {
  const auto outcome = [&](std::size_t piece) {
    return read([&](auto feed) {
      for (std::size_t at = 0; at < input.size(); at += piece) feed(input.substr(at, piece));
    });
  };
  if (outcome(input.size()) != outcome(1 + input.size() % 7)) std::abort();
}

void read_events(std::string_view input) {
  for (const auto kind :
       {load::ReplyKind::completion, load::ReplyKind::json, load::ReplyKind::json_and_tensors}) {
    const auto reader = load::make_reader(kind);
    require_same_in_pieces(input, [&](auto deliver) {
      reader->begin();
      deliver([&](std::string_view bytes) { reader->feed(bytes, {}); });
      const bool failed = reader->finish({}).has_value();
      return std::pair(failed, failed ? std::nullopt : reader->tokens()->output);
    });
  }
}

void read_grpc(std::string_view input) {
  const auto reader = load::make_reader(load::ReplyKind::anything);
  require_same_in_pieces(input, [&](auto deliver) {
    load::Exchange exchange{.reader = reader.get()};
    load::GrpcReply reply(exchange);
    reply.on_field(":status", "200");
    deliver([&](std::string_view bytes) { reply.on_data(bytes, {}); });
    reply.on_field("grpc-status", input.size() % 2 == 0 ? "0" : input.substr(0, 3));
    reply.on_field("grpc-message", input);
    return reply.finish({}).value_or(load::RequestError()).cause;
  });
  static_cast<void>(load::make_kserve_grpc({"m"})->read_metadata(input));
  static_cast<void>(load::make_tfserving_grpc({"m"})->read_metadata(input));
}

void read_rates(std::string_view input) { static_cast<void>(load::parse_rates(std::string(input), "")); }
void read_trace(std::string_view input) { static_cast<void>(load::parse_trace(std::string(input), "")); }
void read_job_list(std::string_view input) {
  static_cast<void>(jobs::parse_job_list(std::string(input), ""));
}

void read_results(std::string_view input) {
  const report::Results results = report::parse_results(catalog(), input, "");
  static_cast<void>(report::to_html(report::compose(catalog(), results.runs, report::Detail::everything)));
  report::write_csv(results.runs, [](std::string_view) {});
}

std::vector<std::string> golden_records() {
  std::vector<std::string> seeds;
  for (const auto& file : std::filesystem::directory_iterator("tests/golden")) {
    if (file.path().extension() == ".jsonl") seeds.push_back(read_file(file.path(), SIZE_MAX));
  }
  return seeds;
}

}  // namespace

std::vector<Target> targets() {
  const std::string npy_header = "{'descr': '>f4', 'fortran_order': True, 'shape': (2, 1), }\n";
  return {
      {"safetensors",
       read_safetensors,
       {counted(R"({"__metadata__":{"a":"b"},"q":{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]}})") +
        "abcd"}},
      {"npy",
       read_npy,
       {"\x93NUMPY\1\0"s + raw(static_cast<std::uint16_t>(npy_header.size())) + npy_header + "abcdefgh"}},
      {"gguf",
       read_gguf,
       {"GGUF" + raw(3U) + raw(0UL) + raw(3UL) + counted("general.architecture") + raw(8U) + counted("a") +
        counted("a.block_count") + raw(4U) + raw(2U) + counted("a.heads") + raw(9U) + raw(4U) + raw(1UL) +
        raw(8U)}},
      {"wire", read_wire, {}},
      {"events",
       read_events,
       {R"(data: {"choices":[{"delta":{"content":"a","reasoning_content":"b"},"finish_reason":null}]})"
        "\r\n\r\n: ping\n\n"
        R"(data: {"choices":[{"text":"c","finish_reason":"stop"}],"usage":{"prompt_tokens":1,"completion_tokens":2}})"
        "\n\ndata: [DONE]\n\n",
        R"({"choices":[{"message":{"content":"a"}}],"error":null,"usage":{"prompt_tokens":3}})",
        "event: error\ndata: {\"error\":{\"message\":\"m\"}}\n\n"}},
      {"grpc", read_grpc, {"\0\0\0\0\3a%2"s, "\x22\x0d\x0a\1x\x12\4FP32\x1a\2\1\3"}},
      {"rates",
       read_rates,
       {"seconds,rate\n0,\"1.5\"\n10,20\n", "time;rate\r\n00:00:01;5\r\n00:00:03;6\r\n"}},
      {"trace",
       read_trace,
       {"TIMESTAMP,tokens\n2023-11-16 18:17:03.97,4\n2023-11-16T18:17:04Z,5\n", "0.5\n1.5\n"}},
      {"job-list", read_job_list, {"#!/bin/sh\n$ a 'b' \\\n c &\nwait\ncd d && e \"f\" # g\nexport H=1\n"}},
      {"results", read_results, golden_records()},
  };
}

}  // namespace fullwarp::fuzz
