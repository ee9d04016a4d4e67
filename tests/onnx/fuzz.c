/* A libFuzzer target for reading and importing models; fuzz.sh builds and runs it. */
#include "kiln/onnx.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    kn_onnx *model = kn_onnx_parse(data, size, NULL);
    kn_graph_free(kn_onnx_import(model, NULL, NULL));
    kn_onnx_free(model);
    return 0;
}
