#version 450
// The host's own shader.
layout(local_size_x = 64) in;
layout(binding = 0) buffer Values { float values[]; };
void main() { values[gl_GlobalInvocationID.x] += 1; }
