#pragma once

void* fake_primary_context();
/// Aborts unless the stream follows every earlier launch.
void fake_enqueue(void* stream);
