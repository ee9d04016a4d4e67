/* The released structs and constants, on a 64-bit machine. Never change or remove a line.
 *
 * A GROWING struct starts with its size, and may gain fields at its end. Each has to make it larger, since the size is
 * all that tells the library which fields an older program has. */
#include "kiln/kiln.h"
#include <assert.h>

#define FIXED(type, bytes) static_assert(sizeof(type) == (bytes), #type " has another size")
#define GROWING(type, bytes) static_assert(sizeof(type) >= (bytes), #type " has shrunk")
#define FIELD(type, field, offset, bytes)                                                                              \
    static_assert(offsetof(type, field) == (offset) && sizeof(__typeof__(((type *)0)->field)) == (bytes),              \
                  #type "." #field " has changed")
#define VALUE(name, number) static_assert((name) == (number), #name " has another value")

FIXED(kn_error, 2048);
FIELD(kn_error, status, 0, 4);
FIELD(kn_error, message, 4, 2044);

FIXED(kn_allocator, 24);
FIELD(kn_allocator, allocate, 0, 8);
FIELD(kn_allocator, release, 8, 8);
FIELD(kn_allocator, context, 16, 8);

FIXED(kn_shape, 72);
FIELD(kn_shape, rank, 0, 4);
FIELD(kn_shape, dims, 8, 64);

FIXED(kn_parallel, 24);
FIELD(kn_parallel, run, 0, 8);
FIELD(kn_parallel, context, 8, 8);
FIELD(kn_parallel, workers, 16, 8);

FIXED(kn_tensor, 96);
FIELD(kn_tensor, name, 0, 8);
FIELD(kn_tensor, dtype, 8, 4);
FIELD(kn_tensor, shape, 16, 72);
FIELD(kn_tensor, data, 88, 8);

GROWING(kn_progress, 32);
FIELD(kn_progress, size, 0, 8);
FIELD(kn_progress, step, 8, 8);
FIELD(kn_progress, epoch, 16, 8);
FIELD(kn_progress, loss, 24, 8);

FIXED(kn_slot, 104);
FIELD(kn_slot, name, 0, 8);
FIELD(kn_slot, dtype, 8, 8);
FIELD(kn_slot, rank, 16, 4);
FIELD(kn_slot, dims, 24, 64);
FIELD(kn_slot, offset, 88, 8);
FIELD(kn_slot, bytes, 96, 8);

GROWING(kn_split_options, 24);
FIELD(kn_split_options, size, 0, 8);
FIELD(kn_split_options, weight, 8, 8);
FIELD(kn_split_options, loss, 16, 8);
FIELD(kn_split_options, combine, 24, 4);
FIELD(kn_split_options, input_count, 28, 4);
FIELD(kn_split_options, inputs, 32, 8);

FIXED(kn_kernel_profile, 40);
FIELD(kn_kernel_profile, ops, 0, 8);
FIELD(kn_kernel_profile, flops, 8, 8);
FIELD(kn_kernel_profile, bytes, 16, 8);
FIELD(kn_kernel_profile, calls, 24, 8);
FIELD(kn_kernel_profile, seconds, 32, 8);

GROWING(kn_export_options, 56);
FIELD(kn_export_options, size, 0, 8);
FIELD(kn_export_options, compile, 8, 8);
FIELD(kn_export_options, target, 16, 8);
FIELD(kn_export_options, name, 24, 8);
FIELD(kn_export_options, weights, 32, 8);
FIELD(kn_export_options, embed_weights, 40, 1);
FIELD(kn_export_options, weights_path, 48, 8);
FIELD(kn_export_options, partial_weights, 56, 8);
FIELD(kn_export_options, report, 64, 8);
FIELD(kn_export_options, ram_budget, 72, 8);

GROWING(kn_export_report, 1072);
FIELD(kn_export_report, size, 0, 8);
FIELD(kn_export_report, flash_bytes, 8, 8);
FIELD(kn_export_report, embedded_bytes, 16, 8);
FIELD(kn_export_report, ram_bytes, 24, 8);
FIELD(kn_export_report, stack_bytes, 32, 8);
FIELD(kn_export_report, link_line, 40, 1024);
FIELD(kn_export_report, embeddable_bytes, 1064, 8);
FIELD(kn_export_report, device_bytes, 1072, 8);

GROWING(kn_attention_options, 40);
FIELD(kn_attention_options, size, 0, 8);
FIELD(kn_attention_options, causal, 8, 1);
FIELD(kn_attention_options, mask, 16, 8);
FIELD(kn_attention_options, scale, 24, 8);
FIELD(kn_attention_options, position, 32, 8);

GROWING(kn_conv_options, 304);
FIELD(kn_conv_options, size, 0, 8);
FIELD(kn_conv_options, stride, 8, 72);
FIELD(kn_conv_options, padding, 80, 72);
FIELD(kn_conv_options, dilation, 152, 72);
FIELD(kn_conv_options, groups, 224, 8);
FIELD(kn_conv_options, output_padding, 232, 72);

GROWING(kn_pool_options, 232);
FIELD(kn_pool_options, size, 0, 8);
FIELD(kn_pool_options, exclude_padding, 8, 1);
FIELD(kn_pool_options, stride, 16, 72);
FIELD(kn_pool_options, padding, 88, 72);
FIELD(kn_pool_options, dilation, 160, 72);

FIXED(kn_onnx_input, 152);
FIELD(kn_onnx_input, name, 0, 8);
FIELD(kn_onnx_input, supported, 8, 1);
FIELD(kn_onnx_input, dtype, 12, 4);
FIELD(kn_onnx_input, shape, 16, 72);
FIELD(kn_onnx_input, dim_names, 88, 64);

FIXED(kn_axis_range, 32);
FIELD(kn_axis_range, has_length, 0, 1);
FIELD(kn_axis_range, low, 8, 8);
FIELD(kn_axis_range, high, 16, 8);
FIELD(kn_axis_range, length, 24, 8);

FIXED(kn_onnx_note, 16);
FIELD(kn_onnx_note, key, 0, 8);
FIELD(kn_onnx_note, value, 8, 8);

FIXED(kn_onnx_about, 64);
FIELD(kn_onnx_about, producer_name, 0, 8);
FIELD(kn_onnx_about, domain, 8, 8);
FIELD(kn_onnx_about, description, 16, 8);
FIELD(kn_onnx_about, graph_name, 24, 8);
FIELD(kn_onnx_about, graph_description, 32, 8);
FIELD(kn_onnx_about, version, 40, 8);
FIELD(kn_onnx_about, note_count, 48, 4);
FIELD(kn_onnx_about, notes, 56, 8);

FIXED(kn_onnx_dim, 16);
FIELD(kn_onnx_dim, name, 0, 8);
FIELD(kn_onnx_dim, size, 8, 8);

GROWING(kn_onnx_options, 40);
FIELD(kn_onnx_options, size, 0, 8);
FIELD(kn_onnx_options, dim_count, 8, 4);
FIELD(kn_onnx_options, dims, 16, 8);
FIELD(kn_onnx_options, input_count, 24, 4);
FIELD(kn_onnx_options, inputs, 32, 8);
FIELD(kn_onnx_options, copies, 40, 4);
FIELD(kn_onnx_options, also_trained, 48, 8);
FIELD(kn_onnx_options, weights, 56, 8);
FIELD(kn_onnx_options, beside, 64, 8);
FIELD(kn_onnx_options, range_count, 72, 4);
FIELD(kn_onnx_options, ranges, 80, 8);

FIXED(kn_onnx_range, 24);
FIELD(kn_onnx_range, name, 0, 8);
FIELD(kn_onnx_range, low, 8, 8);
FIELD(kn_onnx_range, high, 16, 8);

FIELD(kn_onnx_tensor, name, 0, 8);
FIELD(kn_onnx_tensor, copy_of, 8, 8);
FIELD(kn_onnx_tensor, kind, 16, 4);
FIELD(kn_onnx_tensor, in_doubt, 20, 1);

GROWING(kn_parameter_group, 48);
FIELD(kn_parameter_group, size, 0, 8);
FIELD(kn_parameter_group, pattern, 8, 8);
FIELD(kn_parameter_group, parameter_count, 16, 4);
FIELD(kn_parameter_group, parameters, 24, 8);
FIELD(kn_parameter_group, rate, 32, 8);
FIELD(kn_parameter_group, decay, 40, 8);

GROWING(kn_optimizer_options, 128);
FIELD(kn_optimizer_options, size, 0, 8);
FIELD(kn_optimizer_options, name, 8, 8);
FIELD(kn_optimizer_options, pattern, 16, 8);
FIELD(kn_optimizer_options, parameter_count, 24, 4);
FIELD(kn_optimizer_options, parameters, 32, 8);
FIELD(kn_optimizer_options, gradients, 40, 8);
FIELD(kn_optimizer_options, group_count, 48, 4);
FIELD(kn_optimizer_options, groups, 56, 8);
FIELD(kn_optimizer_options, decay, 64, 8);
FIELD(kn_optimizer_options, clip_norm, 72, 8);
FIELD(kn_optimizer_options, accumulate, 80, 8);
FIELD(kn_optimizer_options, momentum, 88, 8);
FIELD(kn_optimizer_options, nesterov, 96, 1);
FIELD(kn_optimizer_options, beta1, 104, 8);
FIELD(kn_optimizer_options, beta2, 112, 8);
FIELD(kn_optimizer_options, eps, 120, 8);
FIELD(kn_optimizer_options, skip_nonfinite, 128, 1);
FIELD(kn_optimizer_options, norm, 136, 8);

GROWING(kn_lora_options, 40);
FIELD(kn_lora_options, size, 0, 8);
FIELD(kn_lora_options, rank, 8, 8);
FIELD(kn_lora_options, alpha, 16, 8);
FIELD(kn_lora_options, pattern, 24, 8);
FIELD(kn_lora_options, also_trained, 32, 8);

FIXED(kn_edit, 24);
FIELD(kn_edit, pattern, 0, 8);
FIELD(kn_edit, function, 8, 8);
FIELD(kn_edit, context, 16, 8);

GROWING(kn_compile_options, 64);
FIELD(kn_compile_options, size, 0, 8);
FIELD(kn_compile_options, mode, 8, 4);
FIELD(kn_compile_options, matmul, 12, 4);
FIELD(kn_compile_options, cpu, 16, 8);
FIELD(kn_compile_options, flush_denormals, 24, 1);
FIELD(kn_compile_options, check_finite, 25, 1);
FIELD(kn_compile_options, profile, 26, 1);
FIELD(kn_compile_options, cache, 27, 1);
FIELD(kn_compile_options, cache_folder, 32, 8);
FIELD(kn_compile_options, cache_bytes, 40, 8);
FIELD(kn_compile_options, tap, 48, 8);
FIELD(kn_compile_options, tap_context, 56, 8);
FIELD(kn_compile_options, precision, 64, 4);
FIELD(kn_compile_options, device, 68, 4);

FIXED(kn_entry, 32);
FIELD(kn_entry, name, 0, 8);
FIELD(kn_entry, graph, 8, 8);
FIELD(kn_entry, outputs, 16, 8);
FIELD(kn_entry, output_count, 24, 4);

GROWING(kn_runner_options, 32);
FIELD(kn_runner_options, size, 0, 8);
FIELD(kn_runner_options, threads, 8, 4);
FIELD(kn_runner_options, require_weights, 12, 1);
FIELD(kn_runner_options, parallel, 16, 8);
FIELD(kn_runner_options, state, 24, 8);
FIELD(kn_runner_options, partial_weights, 32, 8);

GROWING(kn_quantize_options, 56);
FIELD(kn_quantize_options, size, 0, 8);
FIELD(kn_quantize_options, to, 8, 4);
FIELD(kn_quantize_options, data_count, 12, 4);
FIELD(kn_quantize_options, data, 16, 8);
FIELD(kn_quantize_options, keep, 24, 8);
FIELD(kn_quantize_options, block, 32, 8);
FIELD(kn_quantize_options, compile, 40, 8);
FIELD(kn_quantize_options, run, 48, 8);

FIXED(kn_quantized_output, 16);
FIELD(kn_quantized_output, name, 0, 8);
FIELD(kn_quantized_output, error, 8, 8);

FIXED(kn_quantized_layer, 40);
FIELD(kn_quantized_layer, name, 0, 8);
FIELD(kn_quantized_layer, op, 8, 8);
FIELD(kn_quantized_layer, reason, 16, 8);
FIELD(kn_quantized_layer, form, 24, 4);
FIELD(kn_quantized_layer, error, 32, 8);

FIELD(kn_quantize_report, bytes_before, 0, 8);
FIELD(kn_quantize_report, bytes_after, 8, 8);
FIELD(kn_quantize_report, runs, 16, 8);
FIELD(kn_quantize_report, output_count, 24, 4);
FIELD(kn_quantize_report, layer_count, 28, 4);
FIELD(kn_quantize_report, outputs, 32, 8);
FIELD(kn_quantize_report, layers, 40, 8);

GROWING(kn_session_options, 48);
FIELD(kn_session_options, size, 0, 8);
FIELD(kn_session_options, compile, 8, 8);
FIELD(kn_session_options, run, 16, 8);
FIELD(kn_session_options, weights, 24, 8);
FIELD(kn_session_options, seed, 32, 8);
FIELD(kn_session_options, most_programs, 40, 8);
FIELD(kn_session_options, exact_sizes, 48, 8);

GROWING(kn_request_options, 48);
FIELD(kn_request_options, size, 0, 8);
FIELD(kn_request_options, output_count, 8, 4);
FIELD(kn_request_options, outputs, 16, 8);
FIELD(kn_request_options, stream, 24, 8);
FIELD(kn_request_options, allocate, 32, 8);
FIELD(kn_request_options, allocate_context, 40, 8);

FIELD(kn_session_tensor, name, 0, 8);
FIELD(kn_session_tensor, dtype, 8, 4);
FIELD(kn_session_tensor, shape, 16, 72);
FIELD(kn_session_tensor, dim_names, 88, 64);

GROWING(kn_vmap_options, 56);
FIELD(kn_vmap_options, size, 0, 8);
FIELD(kn_vmap_options, operand_count, 8, 4);
FIELD(kn_vmap_options, operands, 16, 8);
FIELD(kn_vmap_options, in_axes, 24, 8);
FIELD(kn_vmap_options, result_count, 32, 4);
FIELD(kn_vmap_options, out_axes, 40, 8);
FIELD(kn_vmap_options, samples, 48, 8);

GROWING(kn_scan_options, 64);
FIELD(kn_scan_options, size, 0, 8);
FIELD(kn_scan_options, carry_count, 8, 4);
FIELD(kn_scan_options, carries, 16, 8);
FIELD(kn_scan_options, sequence_count, 24, 4);
FIELD(kn_scan_options, sequences, 32, 8);
FIELD(kn_scan_options, stacked_count, 40, 4);
FIELD(kn_scan_options, reverse, 44, 1);
FIELD(kn_scan_options, length, 48, 8);
FIELD(kn_scan_options, steps, 56, 8);

GROWING(kn_while_options, 32);
FIELD(kn_while_options, size, 0, 8);
FIELD(kn_while_options, carry_count, 8, 4);
FIELD(kn_while_options, carries, 16, 8);
FIELD(kn_while_options, bound, 24, 8);

GROWING(kn_extern_options, 56);
FIELD(kn_extern_options, size, 0, 8);
FIELD(kn_extern_options, operand_count, 8, 4);
FIELD(kn_extern_options, operands, 16, 8);
FIELD(kn_extern_options, result_count, 24, 4);
FIELD(kn_extern_options, result_types, 32, 8);
FIELD(kn_extern_options, gradient, 40, 8);
FIELD(kn_extern_options, gradient_context, 48, 8);

VALUE(KN_OK, 0);
VALUE(KN_ERROR_INVALID, 1);
VALUE(KN_ERROR_MEMORY, 2);
VALUE(KN_ERROR_UNSUPPORTED, 3);
VALUE(KN_ERROR_IO, 4);
VALUE(KN_ERROR_FORMAT, 5);
VALUE(KN_ERROR_RUN, 6);

VALUE(KN_BOOL, 0);
VALUE(KN_I8, 1);
VALUE(KN_I16, 2);
VALUE(KN_I32, 3);
VALUE(KN_I64, 4);
VALUE(KN_U8, 5);
VALUE(KN_U16, 6);
VALUE(KN_U32, 7);
VALUE(KN_U64, 8);
VALUE(KN_F16, 9);
VALUE(KN_BF16, 10);
VALUE(KN_F32, 11);
VALUE(KN_F64, 12);
VALUE(KN_C64, 13);
VALUE(KN_C128, 14);

VALUE(KN_INPUTS, 0);
VALUE(KN_OUTPUTS, 1);
VALUE(KN_PARAMETERS, 2);
VALUE(KN_STATES, 3);

VALUE(KN_FILE_GRAPH, 0);
VALUE(KN_FILE_ONNX, 1);
VALUE(KN_FILE_TENSORS, 2);

VALUE(KN_ONNX_PASS, 0);
VALUE(KN_ONNX_UNSUPPORTED, 1);
VALUE(KN_ONNX_FAIL, 2);

VALUE(KN_ONNX_WEIGHT, 0);
VALUE(KN_ONNX_STATISTIC, 1);
VALUE(KN_ONNX_SETTING, 2);
VALUE(KN_ONNX_BUFFER, 3);
VALUE(KN_ONNX_LITERAL, 4);
VALUE(KN_ONNX_UNKNOWN, 5);

VALUE(KN_COPIES_AS_PROVEN, 0);
VALUE(KN_COPIES_TIED, 1);
VALUE(KN_COPIES_APART, 2);

VALUE(KN_ENDS_IN_LOGITS, 0);
VALUE(KN_ENDS_IN_SIGMOID, 1);
VALUE(KN_ENDS_IN_SOFTMAX, 2);
VALUE(KN_ENDS_IN_LOG_SOFTMAX, 3);
VALUE(KN_ENDS_IN_PROBABILITIES, 4);

VALUE(KN_RANKS_EXACT, 0);
VALUE(KN_RANKS_AVERAGED, 1);
VALUE(KN_RANKS_ADDED, 2);

VALUE(KN_QUANTIZED_INT8, 0);
VALUE(KN_QUANTIZED_INT8_DYNAMIC, 1);
VALUE(KN_QUANTIZED_INT4, 2);
VALUE(KN_QUANTIZED_INT8_WEIGHTS, 3);
VALUE(KN_QUANTIZED_KEPT, 4);

VALUE(KN_FUSED, 0);
VALUE(KN_EAGER, 1);
VALUE(KN_REFERENCE, 2);

VALUE(KN_MATMUL_AUTO, 0);
VALUE(KN_MATMUL_BLAS, 1);
VALUE(KN_MATMUL_GENERATED, 2);

VALUE(KN_STAGE_GRAPH, 0);
VALUE(KN_STAGE_SIMPLIFIED, 1);
VALUE(KN_STAGE_KERNELS, 2);
VALUE(KN_STAGE_LOOPS, 3);
VALUE(KN_STAGE_LLVM, 4);
VALUE(KN_STAGE_ASSEMBLY, 5);
VALUE(KN_STAGE_DOT, 6);

VALUE(KN_MAX_RANK, 8);
VALUE(KN_UNMAPPED, 2147483647);
static_assert((uint64_t)KN_OPEN == UINT64_C(1) << 63, "KN_OPEN has another value");
