/* Every released function and callback, declared again: a changed type does not compile, and check_symbols.sh holds
 * this list against what the libraries export. Add a line for a new function; never change or remove one. */
#define KN_NO_LOCATIONS
#include "kiln/kiln.h"

// NOLINTBEGIN(readability-redundant-declaration)
typedef void (*kn_task)(void *, size_t, size_t);
typedef bool (*kn_tap_function)(const kn_tensor *, void *);
typedef void (*kn_function)(const kn_value *, kn_value *, void *);
typedef int (*kn_extern_function)(const void *const *, void *const *, void *);

/* runtime.h */
const char *kn_version(void);
void kn_set_allocator(const kn_allocator *);
void kn_free(void *);
size_t kn_dtype_size(kn_dtype);
const char *kn_dtype_name(kn_dtype);
const char *kn_block_name(kn_block_format);
int kn_block_values(kn_block_format);
int kn_block_bytes(kn_block_format);
int64_t kn_shape_size(kn_shape);
int kn_available_cores(void);
kn_parallel kn_thread_pool(int);
kn_weights *kn_weights_new(uint64_t);
void kn_weights_free(kn_weights *);
char *kn_tensor_text(const kn_tensor *, kn_error *);
int kn_weights_count(const kn_weights *);
const kn_tensor *kn_weights_at(const kn_weights *, int);
const kn_tensor *kn_weights_find(const kn_weights *, const char *);
bool kn_weights_set(kn_weights *, const kn_tensor *, kn_error *);
uint64_t kn_weights_seed(const kn_weights *);
bool kn_weights_set_metadata(kn_weights *, const char *, const char *, kn_error *);
const char *kn_weights_metadata(const kn_weights *, const char *);
const char *kn_weights_metadata_key(const kn_weights *, int);
bool kn_weights_load(kn_weights *, const char *, kn_error *);
bool kn_weights_restore(kn_weights *, const char *, kn_error *);
bool kn_weights_load_as(kn_weights *, const char *, const char *, kn_error *);
bool kn_weights_save(const kn_weights *, const char *, kn_error *);
bool kn_tensors_save(int, const kn_tensor *, const char *, kn_error *);
bool kn_checkpoint_save(const kn_weights *, const kn_weights *, const kn_progress *, const char *, kn_error *);
bool kn_checkpoint_load(kn_weights *, kn_weights *, kn_progress *, const char *, kn_error *);
void *kn_allocate(size_t, const char *, kn_error *);
bool kn_weights_map(kn_weights *, const char *, kn_error *);
const char *kn_weights_name(const kn_weights *, int);
bool kn_weights_set_blocks(kn_weights *, const kn_tensor *, kn_block_format, kn_error *);
kn_block_format kn_weights_block_format(const kn_weights *, const char *);
bool kn_weights_describe(const kn_weights *, const char *, kn_tensor *);
bool kn_protect_file(const char *, kn_error *);
bool kn_check_save(const char *, const char *, kn_error *);

/* runtime_blocks.h */
bool kn_block_from_weights(void *, const kn_slot *, const kn_weights *, kn_error *);
bool kn_block_to_weights(const void *, const kn_slot *, kn_weights *, kn_error *);
bool kn_block_load(void *, const kn_slot *, const char *, kn_error *);
bool kn_block_save(const void *, const kn_slot *, const char *, kn_error *);

/* batch.h */
kn_graph *kn_graph_with_batch(const kn_graph *, int64_t, int, const char *const *, kn_error *);
kn_value kn_count(kn_value);
kn_value kn_count_over(kn_value, kn_shape);

/* binding.h */
kn_binding *kn_binding_new(kn_runner *, const char *, kn_error *);
void kn_binding_free(kn_binding *);
bool kn_bind(kn_binding *, kn_role, const kn_tensor *, kn_error *);
bool kn_bind_dlpack(kn_binding *, kn_role, const char *, const void *, kn_error *);
bool kn_binding_run(kn_binding *, kn_error *);
const kn_tensor *kn_binding_output(const kn_binding *, const char *);
bool kn_bind_dlpack_versioned(kn_binding *, kn_role, const char *, const void *, kn_error *);

/* data_parallel.h */
kn_value kn_mean_across_ranks(kn_value, const char *);
kn_graph *kn_step_gradients(const kn_graph *, const kn_split_options *, kn_error *);
kn_graph *kn_step_update(const kn_graph *, kn_error *);

/* debug.h */
kn_value kn_tap(kn_value, const char *);
const kn_kernel_profile *kn_runner_profile(const kn_runner *, int, int);
void kn_runner_clear_profile(kn_runner *);

/* export.h */
bool kn_export(const kn_graph *, const char *, const kn_export_options *, kn_error *);
bool kn_export_entries(int, const kn_entry *, const char *, const kn_export_options *, kn_error *);

/* files.h */
bool kn_graph_save(const kn_graph *, const char *, kn_error *);
kn_graph *kn_graph_load(const char *, kn_error *);
char *kn_graph_text(const kn_graph *, kn_error *);
kn_graph *kn_graph_parse(const char *, size_t, kn_error *);
kn_file_kind kn_file_kind_of(const char *);
const kn_weights *kn_graph_weights(const kn_graph *);
bool kn_graph_set_weights(kn_graph *, const kn_weights *, kn_error *);
bool kn_graph_set_extern(kn_graph *, const char *, kn_extern_function, void *, kn_error *);
kn_value kn_call(kn_graph *, const kn_graph *, int, const kn_value *, kn_value *);
bool kn_graph_starts_at_random(const kn_graph *, const char *);

/* graph.h */
kn_graph *kn_graph_new(void);
void kn_graph_free(kn_graph *);
bool kn_graph_ok(const kn_graph *, kn_error *);
kn_value kn_fail(kn_graph *, const char *);
void kn_push_scope(kn_graph *, const char *);
void kn_pop_scope(kn_graph *);
void kn_set_training(kn_graph *, bool);
kn_graph *kn_graph_of(kn_value);
kn_dtype kn_dtype_of(kn_value);
kn_shape kn_shape_of(kn_value);
const char *kn_name_of(kn_value);
bool kn_is_trained(kn_value);
int64_t kn_dim(kn_value, int);
kn_value kn_input(kn_graph *, const char *, kn_dtype, kn_shape);
kn_value kn_parameter(const char *, kn_value);
kn_value kn_untrained_parameter(const char *, kn_value);
kn_value kn_state(const char *, kn_value);
kn_value kn_loaded_parameter(kn_graph *, const char *, kn_dtype, kn_shape);
kn_value kn_constant(kn_graph *, kn_dtype, kn_shape, const void *);
kn_value kn_scalar(kn_graph *, double);
kn_value kn_integer(kn_graph *, int64_t);
kn_value kn_as_number(kn_value);
kn_value kn_output(const char *, kn_value);
kn_value kn_assign(kn_value, kn_value);
int kn_graph_count(const kn_graph *, kn_role);
const char *kn_graph_name(const kn_graph *, kn_role, int);
kn_value kn_graph_find(const kn_graph *, kn_role, const char *);
kn_value kn_located(kn_value, const char *, int);

/* quantize.h */
kn_value kn_quantize_linear(kn_value, kn_value, kn_value);
kn_value kn_dequantize_linear(kn_value, kn_value, kn_value);
kn_value kn_unpack_bits(kn_value, int, bool);
kn_value kn_dequantize_blocks(kn_value, kn_block_format);
kn_value kn_round_to_blocks(kn_value, int64_t);

/* lengths.h */
kn_value kn_length(kn_graph *, const char *, int64_t, int64_t);
kn_value kn_input_with_lengths(kn_graph *, const char *, kn_dtype, kn_shape, const kn_value *);
kn_value kn_length_of(kn_value, int);
kn_value kn_with_length(kn_value, int, kn_value);
bool kn_has_length(kn_value, int);
kn_axis_range kn_range_of(kn_value, int);
kn_axis_range kn_program_range(const kn_program *, int, kn_role, int, int);
bool kn_program_output_shapes(const kn_program *, int, const void *const *, kn_shape *);

/* logits.h */
kn_value kn_logits_of(kn_value, kn_ending *, int *);

/* nn.h */
kn_value kn_relu(kn_value);
kn_value kn_leaky_relu(kn_value, double);
kn_value kn_elu(kn_value, double);
kn_value kn_gelu(kn_value);
kn_value kn_gelu_tanh(kn_value);
kn_value kn_silu(kn_value);
kn_value kn_sigmoid(kn_value);
kn_value kn_softplus(kn_value);
kn_value kn_everett(kn_value);
kn_value kn_everett_relu(kn_value);
kn_value kn_softmax(kn_value, int);
kn_value kn_log_softmax(kn_value, int);
kn_value kn_linear(kn_value, const char *, int64_t);
kn_value kn_linear_with(kn_value, kn_value, kn_value);
kn_value kn_layer_norm(kn_value, const char *, double);
kn_value kn_layer_norm_with(kn_value, kn_value, kn_value, double);
kn_value kn_uncentred_layer_norm(kn_value, const char *, double);
kn_value kn_uncentred_layer_norm_with(kn_value, kn_value, kn_value, double);
kn_value kn_rms_norm(kn_value, const char *, double);
kn_value kn_rms_norm_with(kn_value, kn_value, double);
kn_value kn_group_norm(kn_value, const char *, int64_t, double);
kn_value kn_group_norm_with(kn_value, int64_t, kn_value, kn_value, double);
kn_value kn_batch_norm(kn_value, const char *, double, double);
kn_value kn_batch_norm_with(kn_value, kn_value, kn_value, kn_value, kn_value, double, double);
kn_value kn_dropout(kn_value, double);
kn_value kn_dropout_shared(kn_value, double, kn_shape);
kn_value kn_causal_mask(kn_value, kn_value);
kn_value kn_rope(kn_value, kn_value, kn_value, kn_value);
kn_value kn_rope_interleaved(kn_value, kn_value, kn_value, kn_value);
kn_value kn_attention(kn_value, kn_value, kn_value, const kn_attention_options *);
kn_value kn_conv(kn_value, const char *, int64_t, kn_shape, const kn_conv_options *);
kn_value kn_conv_with(kn_value, kn_value, kn_value, const kn_conv_options *);
kn_value kn_conv_transpose(kn_value, const char *, int64_t, kn_shape, const kn_conv_options *);
kn_value kn_conv_transpose_with(kn_value, kn_value, kn_value, const kn_conv_options *);
kn_value kn_max_pool(kn_value, kn_shape, const kn_pool_options *);
kn_value kn_avg_pool(kn_value, kn_shape, const kn_pool_options *);
kn_value kn_quadratic(kn_value, kn_value);
kn_value kn_mse(kn_value, kn_value);
kn_value kn_binary_cross_entropy(kn_value, kn_value, double);
kn_value kn_sigmoid_cross_entropy(kn_value, kn_value);
kn_value kn_softmax_cross_entropy(kn_value, kn_value);
kn_value kn_mean_cross_entropy(kn_value, kn_value, int64_t);
kn_value kn_cosine_similarity(kn_value, kn_value);
kn_value kn_entropy(kn_value);
kn_value kn_orthogonality(kn_value);

/* onnx.h */
kn_onnx *kn_onnx_open(const char *, kn_error *);
kn_onnx *kn_onnx_parse(const void *, size_t, kn_error *);
void kn_onnx_free(kn_onnx *);
int kn_onnx_input_count(const kn_onnx *);
const kn_onnx_input *kn_onnx_input_at(const kn_onnx *, int);
const kn_onnx_about *kn_onnx_about_of(const kn_onnx *);
kn_graph *kn_onnx_import(const kn_onnx *, const kn_onnx_options *, kn_error *);
bool kn_onnx_save(const kn_onnx *, const kn_weights *, const char *, kn_error *);
kn_quantize_report *kn_onnx_quantize(const kn_onnx *, const kn_quantize_options *, const char *, kn_error *);
kn_onnx_verdict kn_onnx_check(const char *, const kn_compile_options *, const kn_runner_options *, kn_error *);
const kn_onnx_tensor *kn_onnx_tensor_at(const kn_onnx *, int);

/* ops.h */
kn_value kn_full(kn_graph *, kn_dtype, kn_shape, double);
kn_value kn_zeros(kn_graph *, kn_dtype, kn_shape);
kn_value kn_ones(kn_graph *, kn_dtype, kn_shape);
kn_value kn_full_like(kn_value, double);
kn_value kn_zeros_like(kn_value);
kn_value kn_ones_like(kn_value);
kn_value kn_arange(kn_graph *, kn_dtype, double, double, double);
kn_value kn_eye(kn_graph *, kn_dtype, int64_t, int64_t);
kn_value kn_neg(kn_value);
kn_value kn_abs(kn_value);
kn_value kn_sign(kn_value);
kn_value kn_square(kn_value);
kn_value kn_sqrt(kn_value);
kn_value kn_rsqrt(kn_value);
kn_value kn_reciprocal(kn_value);
kn_value kn_reciprocal_or_zero(kn_value);
kn_value kn_exp(kn_value);
kn_value kn_expm1(kn_value);
kn_value kn_log(kn_value);
kn_value kn_log1p(kn_value);
kn_value kn_sin(kn_value);
kn_value kn_cos(kn_value);
kn_value kn_tan(kn_value);
kn_value kn_tanh(kn_value);
kn_value kn_log2(kn_value);
kn_value kn_log10(kn_value);
kn_value kn_asin(kn_value);
kn_value kn_acos(kn_value);
kn_value kn_atan(kn_value);
kn_value kn_sinh(kn_value);
kn_value kn_cosh(kn_value);
kn_value kn_asinh(kn_value);
kn_value kn_acosh(kn_value);
kn_value kn_atanh(kn_value);
kn_value kn_hypot(kn_value, kn_value);
kn_value kn_logaddexp(kn_value, kn_value);
kn_value kn_erf(kn_value);
kn_value kn_floor(kn_value);
kn_value kn_ceil(kn_value);
kn_value kn_round(kn_value);
kn_value kn_trunc(kn_value);
kn_value kn_isnan(kn_value);
kn_value kn_isinf(kn_value);
kn_value kn_cast(kn_value, kn_dtype);
kn_value kn_bitcast(kn_value, kn_dtype);
kn_value kn_affine(kn_value, double, double);
kn_value kn_quantize(kn_value, int);
kn_value kn_add(kn_value, kn_value);
kn_value kn_sub(kn_value, kn_value);
kn_value kn_mul(kn_value, kn_value);
kn_value kn_div(kn_value, kn_value);
kn_value kn_floor_div(kn_value, kn_value);
kn_value kn_rem(kn_value, kn_value);
kn_value kn_mod(kn_value, kn_value);
kn_value kn_pow(kn_value, kn_value);
kn_value kn_maximum(kn_value, kn_value);
kn_value kn_minimum(kn_value, kn_value);
kn_value kn_atan2(kn_value, kn_value);
kn_value kn_and(kn_value, kn_value);
kn_value kn_or(kn_value, kn_value);
kn_value kn_xor(kn_value, kn_value);
kn_value kn_not(kn_value);
kn_value kn_shift_left(kn_value, kn_value);
kn_value kn_shift_right(kn_value, kn_value);
kn_value kn_eq(kn_value, kn_value);
kn_value kn_ne(kn_value, kn_value);
kn_value kn_lt(kn_value, kn_value);
kn_value kn_le(kn_value, kn_value);
kn_value kn_gt(kn_value, kn_value);
kn_value kn_ge(kn_value, kn_value);
kn_value kn_where(kn_value, kn_value, kn_value);
kn_value kn_clamp(kn_value, double, double);
kn_value kn_clamp_between(kn_value, kn_value, kn_value);
kn_value kn_allclose(kn_value, kn_value, double, double);
kn_value kn_equal(kn_value, kn_value);
kn_value kn_complex(kn_value, kn_value);
kn_value kn_polar(kn_value, kn_value);
kn_value kn_real(kn_value);
kn_value kn_imag(kn_value);
kn_value kn_conj(kn_value);
kn_value kn_phase(kn_value);
kn_value kn_adjoint(kn_value);
kn_value kn_reshape(kn_value, kn_shape);
kn_value kn_flatten(kn_value, int, int);
kn_value kn_squeeze(kn_value, int);
kn_value kn_unsqueeze(kn_value, int);
kn_value kn_transpose(kn_value, int, int);
kn_value kn_permute(kn_value, kn_shape);
kn_value kn_broadcast_to(kn_value, kn_shape);
kn_value kn_slice(kn_value, int, int64_t, int64_t, int64_t);
kn_value kn_narrow(kn_value, int, int64_t, int64_t);
kn_value kn_flip(kn_value, int);
kn_value kn_pad(kn_value, int, int64_t, int64_t, double);
kn_value kn_concat(int, const kn_value *, int);
kn_value kn_stack(int, const kn_value *, int);
kn_value kn_split(kn_value, int, int, const int64_t *, kn_value *);
kn_value kn_tile(kn_value, kn_shape);
kn_value kn_tril(kn_value, int64_t);
kn_value kn_triu(kn_value, int64_t);
kn_value kn_gather(kn_value, kn_value, int);
kn_value kn_take_along_axis(kn_value, kn_value, int);
kn_value kn_scatter(kn_value, kn_value, kn_value, int);
kn_value kn_scatter_add(kn_value, kn_value, kn_value, int);
kn_value kn_one_hot(kn_value, int64_t, kn_dtype);
kn_value kn_slice_at(kn_value, int, kn_value, int64_t);
kn_value kn_update_at(kn_value, int, kn_value, kn_value);
kn_value kn_sort(kn_value, int, bool);
kn_value kn_argsort(kn_value, int, bool);
kn_value kn_topk(kn_value, int64_t, int, kn_value *);
kn_value kn_sum(kn_value);
kn_value kn_sum_over(kn_value, kn_shape, bool);
kn_value kn_mean(kn_value);
kn_value kn_mean_over(kn_value, kn_shape, bool);
kn_value kn_prod(kn_value);
kn_value kn_prod_over(kn_value, kn_shape, bool);
kn_value kn_max(kn_value);
kn_value kn_max_over(kn_value, kn_shape, bool);
kn_value kn_min(kn_value);
kn_value kn_min_over(kn_value, kn_shape, bool);
kn_value kn_argmax(kn_value);
kn_value kn_argmax_over(kn_value, kn_shape, bool);
kn_value kn_argmin(kn_value);
kn_value kn_argmin_over(kn_value, kn_shape, bool);
kn_value kn_variance(kn_value, bool);
kn_value kn_variance_over(kn_value, kn_shape, bool, bool);
kn_value kn_logsumexp(kn_value);
kn_value kn_logsumexp_over(kn_value, kn_shape, bool);
kn_value kn_any(kn_value);
kn_value kn_any_over(kn_value, kn_shape, bool);
kn_value kn_all(kn_value);
kn_value kn_all_over(kn_value, kn_shape, bool);
kn_value kn_cumsum(kn_value, int);
kn_value kn_cumprod(kn_value, int);
kn_value kn_cummax(kn_value, int);
kn_value kn_cummin(kn_value, int);
kn_value kn_logcumsumexp(kn_value, int);
kn_value kn_matmul(kn_value, kn_value);
kn_value kn_outer(kn_value, kn_value);
kn_value kn_gram(kn_value);
kn_value kn_einsum(const char *, int, const kn_value *);
kn_value kn_solve(kn_value, kn_value);
kn_value kn_triangular_solve(kn_value, kn_value, bool, bool);
kn_value kn_cholesky(kn_value);
kn_value kn_det(kn_value);
kn_value kn_fft(kn_value, int64_t, int);
kn_value kn_ifft(kn_value, int64_t, int);
kn_value kn_rfft(kn_value, int64_t, int);
kn_value kn_irfft(kn_value, int64_t, int);
kn_value kn_stft(kn_value, kn_value, int64_t, bool);
kn_value kn_istft(kn_value, kn_value, int64_t, bool, int64_t);

/* optimize.h */
kn_value kn_add_assign(kn_value, kn_value);
kn_value kn_sub_assign(kn_value, kn_value);
kn_value kn_mul_assign(kn_value, kn_value);
kn_value kn_div_assign(kn_value, kn_value);
kn_value kn_rem_assign(kn_value, kn_value);
kn_value kn_max_assign(kn_value, kn_value);
kn_value kn_min_assign(kn_value, kn_value);
bool kn_matches(kn_value, const char *);
const kn_value *kn_select_parameters(kn_graph *, const char *, int *);
kn_value kn_sgd(kn_value, kn_value, const kn_optimizer_options *);
kn_value kn_adam(kn_value, kn_value, const kn_optimizer_options *);
kn_value kn_adamw(kn_value, kn_value, const kn_optimizer_options *);
kn_value kn_gradient_norm(kn_value, const char *);
kn_value kn_run_count(kn_graph *, const char *);
kn_value kn_warmup_schedule(kn_value, double, int64_t);
kn_value kn_cosine_schedule(kn_value, double, int64_t, int64_t, double);
kn_value kn_clip_by_global_norm(int, kn_value *, double);

/* program.h */
kn_program *kn_compile(const kn_graph *, const kn_compile_options *, kn_error *);
kn_program *kn_compile_entries(int, const kn_entry *, const kn_compile_options *, kn_error *);
void kn_program_free(kn_program *);
int kn_program_entry(const kn_program *, const char *);
const char *kn_program_entry_name(const kn_program *, int);
int kn_program_count(const kn_program *, int, kn_role);
const kn_tensor *kn_program_tensor(const kn_program *, int, kn_role, int);
int kn_program_find(const kn_program *, int, kn_role, const char *);
bool kn_program_writes_weights(const kn_program *, int);
int kn_program_kernels(const kn_program *, int);
size_t kn_program_workspace_bytes(const kn_program *, int);
bool kn_device_available(kn_device, kn_error *);
kn_device kn_program_device(const kn_program *);
bool kn_program_was_cached(const kn_program *);
char *kn_show(const kn_graph *, kn_stage, const kn_compile_options *, kn_error *);
kn_runner *kn_runner_new(kn_program *, kn_weights *, kn_error *);
kn_runner *kn_runner_new_with(kn_program *, kn_weights *, const kn_runner_options *, kn_error *);
void kn_runner_free(kn_runner *);
kn_weights *kn_runner_weights(const kn_runner *);
kn_weights *kn_runner_state(const kn_runner *);
bool kn_runner_reset(kn_runner *, kn_error *);
bool kn_runner_set_stream(kn_runner *, void *, kn_error *);
bool kn_run(kn_runner *, const void *const *, void *const *, kn_error *);
bool kn_run_entry(kn_runner *, int, const void *const *, void *const *, kn_error *);

/* random.h */
kn_value kn_uniform(kn_graph *, kn_dtype, kn_shape, double, double);
kn_value kn_normal(kn_graph *, kn_dtype, kn_shape, double, double);
kn_value kn_categorical(kn_value, int);
kn_value kn_bernoulli(kn_value, kn_dtype, kn_shape);

/* session.h */
kn_session *kn_session_open(const char *, const kn_session_options *, kn_error *);
kn_session *kn_session_from_onnx(kn_onnx *, const kn_session_options *, kn_error *);
kn_session *kn_session_from_graph(kn_graph *, const kn_session_options *, kn_error *);
void kn_session_free(kn_session *);
const kn_onnx *kn_session_onnx(const kn_session *);
int kn_session_count(const kn_session *, kn_role);
const kn_session_tensor *kn_session_tensor_at(const kn_session *, kn_role, int);
kn_result *kn_session_run(kn_session *, int, const kn_tensor *, kn_error *);
kn_result *kn_session_run_for(kn_session *, int, const kn_tensor *, int, const char *const *, kn_error *);
kn_result *kn_session_run_with(kn_session *, int, const kn_tensor *, const kn_request_options *, kn_error *);
int kn_result_count(const kn_result *);
const kn_tensor *kn_result_at(const kn_result *, int);
const kn_tensor *kn_result_find(const kn_result *, const char *);
void kn_result_free(kn_result *);
int64_t kn_session_compilations(kn_session *);
int64_t kn_session_programs(kn_session *);

/* transform.h */
kn_value kn_grad(kn_value, kn_value);
kn_value kn_grads(kn_value, int, const kn_value *, kn_value *);
kn_value kn_vjp(int, const kn_value *, const kn_value *, int, const kn_value *, kn_value *);
kn_value kn_jvp(int, const kn_value *, int, const kn_value *, const kn_value *, kn_value *);
kn_value kn_jacobian(kn_value, kn_value);
kn_value kn_hessian(kn_value, kn_value);
kn_value kn_distinct(kn_value);
kn_value kn_stop_gradient(kn_value);
kn_value kn_vmap(kn_graph *, kn_function, void *, const kn_vmap_options *, kn_value *);
kn_value kn_checkpoint(kn_graph *, kn_function, void *, int, const kn_value *, int, kn_value *);
kn_value kn_custom_gradient(kn_graph *, kn_function, kn_function, void *, int, const kn_value *, int, kn_value *);
kn_value kn_scan(kn_graph *, kn_function, void *, const kn_scan_options *, kn_value *);
kn_value kn_while(kn_graph *, kn_function, kn_function, void *, const kn_while_options *, kn_value *);
kn_value kn_cond(kn_value, kn_function, kn_function, void *, int, const kn_value *, int, kn_value *);
kn_value kn_extern(kn_graph *, const char *, kn_extern_function, void *, const kn_extern_options *, kn_value *);

/* tuning.h */
typedef kn_value (*kn_edit_function)(const char *, kn_value, void *);
kn_value kn_call_edited(kn_graph *, const kn_graph *, int, const kn_value *, int, const kn_edit *, kn_value *);
kn_graph *kn_graph_with_lora(const kn_graph *, const kn_lora_options *, kn_error *);
kn_weights *kn_lora_merge(const kn_graph *, const kn_weights *, kn_error *);
// NOLINTEND(readability-redundant-declaration)
