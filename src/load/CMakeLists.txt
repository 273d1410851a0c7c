target_sources(fullwarp_load PRIVATE
  api/completion_reply.cpp api/openai.cpp api/replies.cpp api/rest_apis.cpp api/tensor_api.cpp api/token_pace.cpp
  demo_server.cpp
  load.cpp net/connection.cpp net/fetch.cpp net/grpc.cpp net/grpc_reply.cpp net/http1.cpp net/loop.cpp net/message.cpp
  net/pool.cpp net/server.cpp net/socket.cpp net/tls.cpp net/url.cpp payload/array.cpp payload/array_files.cpp
  payload/image.cpp payload/prompts.cpp payload/tensor_inputs.cpp plan/objective.cpp plan/options.cpp
  plan/preparation.cpp plan/prepare_prompts.cpp plan/prepare_tensors.cpp plan/scenario.cpp plan/secrets.cpp
  plan/settings.cpp plan/spec.cpp plan/values.cpp plan/workload.cpp run/diagnosis.cpp run/drive.cpp run/histogram.cpp
  run/outlet.cpp run/search.cpp run/sender.cpp run/sender_summary.cpp run/step.cpp run/tally.cpp run/telemetry.cpp
  run/times.cpp schedule/schedule.cpp schedule/schedule_files.cpp schedule/sheet.cpp schedule/time_column.cpp)
