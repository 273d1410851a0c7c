target_sources(fullwarp_library PRIVATE
  channel/after_streams.cpp channel/attachment.cpp channel/doorbell.cpp channel/file_view.cpp channel/hub.cpp
  channel/isolator.cpp channel/ledger.cpp channel/loan.cpp channel/note.cpp channel/porter.cpp channel/publisher.cpp
  channel/reader.cpp channel/rendezvous.cpp channel/stall.cpp channel/wait_limits.cpp element_type.cpp
  fork.cpp layout.cpp pool/arena.cpp pool/backing.cpp pool/block_owner.cpp pool/heap.cpp pool/pool.cpp
  pool/pool_state.cpp pool/shared_file.cpp wire/batcher.cpp wire/checksum.cpp wire/frame.cpp wire/tensor_frame.cpp)
target_sources(fullwarp_commands PRIVATE
  tools/bench.cpp tools/bench_channel.cpp tools/bench_pool.cpp tools/bench_wire.cpp tools/new_file.cpp tools/transfer.cpp)
