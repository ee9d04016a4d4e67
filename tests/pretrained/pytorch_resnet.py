"""ResNet-18 agrees with PyTorch through both ONNX exporters, and from an object in a plain C program."""

import os
import subprocess
from pathlib import Path

import numpy as np
import timm
import torch
from support import EXPORTERS, expect_close, expect_small_peak, export_onnx, kiln, run_in_folder, run_kiln

PROGRAM = """
#include "resnet.h"

#include <stdio.h>

static _Alignas(RESNET_ALIGNMENT) char memory[RESNET_TOTAL_BYTES(1)];
static float image[RESNET_RUN_IMAGE_COUNT], logits[RESNET_RUN_LOGITS_COUNT];

int main(void) {
    if (fread(image, sizeof image, 1, stdin) != 1) return 1;
    resnet_instance net = resnet_instance_in(memory, NULL);
    int status = resnet_init(&net, 0);
    if (!status) status = resnet_run(&net, image, logits);
    if (status) fprintf(stderr, "%s\\n", resnet_status_text(status));
    return status || fwrite(logits, sizeof logits, 1, stdout) != 1;
}
"""


def run_object(path, image):
    kiln("export", path, "--embed-weights", "--matmul", "generated", "-o", "resnet.o")
    Path("main.c").write_text(PROGRAM)
    subprocess.run([os.environ.get("CC", "cc"), "-Wall", "-Werror", "main.c", "resnet.o", "-o", "classify"], check=True)
    logits = subprocess.run(["./classify"], input=image.numpy().tobytes(), stdout=subprocess.PIPE, check=True).stdout
    return np.frombuffer(logits, np.float32).reshape(1, -1)


def main():
    torch.manual_seed(0)
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    image = torch.randn(1, 3, 224, 224)
    expected = model(image)
    for exporter in EXPORTERS:
        path = export_onnx(model, {"image": image}, ["logits"], exporter, f"{exporter}.onnx")
        expect_close(exporter, run_kiln(path, {"image": image})["logits"], expected, 1e-4)
        expect_small_peak(path, {"image": image})
        expect_close(f"{exporter}, as an object", run_object(path, image), expected, 1e-4)


if __name__ == "__main__":
    run_in_folder(main)
