/* Running an entry on tensors that are given by name and checked once, instead of on kn_run's bare pointers. */
#ifndef KILN_BINDING_H
#define KILN_BINDING_H

#include "kiln/program.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kn_binding kn_binding;

/* An entry (NULL: the first) with nothing bound yet. The runner has to outlive it. */
KN_API kn_binding *kn_binding_new(kn_runner *runner, const char *entry, kn_error *error);
KN_API void kn_binding_free(kn_binding *binding);

/* Binds the input or output that has the tensor's name, type and shape; `role` is KN_INPUTS or KN_OUTPUTS. Each run
 * uses the memory as it then is, and writes through an output's `data` although that is const. Binding a name again
 * replaces it, and a failure leaves it as it was.
 *
 * An input with lengths (kiln/lengths.h) has its real shape, which sets them. An output with lengths has its real shape
 * too; or, if it is row-major, that of its bounds, and the run then fills its start densely.
 *
 * For a program on a GPU, the memory may be the device's; but not that of a length or of an output's shape. */
KN_API bool kn_bind(kn_binding *binding, kn_role role, const kn_tensor *tensor, kn_error *error);
/* The same for a `DLTensor *` of dlpack.h. The struct is not kept and no deleter is called. Host data that is
 * not row-major, or not aligned to its elements, is copied in before each run or out after it. CUDA's device and
 * managed memory needs a program on a GPU, has to be row-major, and is used on the runner's stream. */
KN_API bool kn_bind_dlpack(kn_binding *binding, kn_role role, const char *name, const void *dl_tensor, kn_error *error);
/* The same for a `DLManagedTensorVersioned *`, which is what DLPack 1 producers hand out. Only this form says whether
 * the tensor is read-only, and then it is refused as an output. */
KN_API bool kn_bind_dlpack_versioned(kn_binding *binding, kn_role role, const char *name, const void *managed_tensor,
                                     kn_error *error);

/* Runs the entry. The first run after a change checks that all inputs are bound and that no output shares a byte
 * with another argument, and gives host memory to the outputs that are not bound. Later ones promise what kn_run does.
 */
KN_API bool kn_binding_run(kn_binding *binding, kn_error *error);
/* An output as the last run left it, row-major and with its real shape; NULL if there is none of that name, or no
 * memory for it yet. */
KN_API const kn_tensor *kn_binding_output(const kn_binding *binding, const char *name);

#ifdef __cplusplus
}
#endif
#endif
