"""MiniLM's sentence embeddings after `kiln quantize`, in Kiln and in ONNX Runtime:  quantized_minilm.py KILN"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from minilm import KILN, MODEL, encode
from safetensors.numpy import load_file, save_file

LEAST_COSINE = {"int8": 0.99, "int8-dynamic": 0.99, "int4": 0.95}  # of every sentence
LEAST_FOR_ONE_WORD = {"int8": 0.97, "int8-dynamic": 0.97, "int4": 0.85}  # two of its four tokens are special ones
CALIBRATION = """The train to the coast leaves at a quarter past nine.
She planted tomatoes, beans and a row of sunflowers along the fence.
Interest rates rose for the third time this year.
How do I reset my password?
A thin layer of ice had formed on the pond overnight.
The committee postponed its decision until more evidence was available, which angered both sides.
Mix the flour with the butter, then add two eggs.
Thanks!
Our team lost 3-1 after a disputed penalty.
Electrons occupy the orbitals of lowest energy first.
He never answered the letter.
This phone's battery barely lasts until noon, and the screen scratches easily.
The museum is closed on Mondays.
Why did the empire fall?
Take one tablet twice a day with water.
The function returns a null pointer if the file cannot be opened.""".splitlines()
TESTED = """Yes.
A compiler turns a graph of tensor operations into loops.
The glaze cracked as the pot cooled.
Is there a pharmacy near the station?
Heavy rain flooded several villages in the north, and hundreds of people had to leave their homes.
I would not recommend this hotel to anyone.
Whales communicate over hundreds of kilometres.
The contract ends on 31 December unless either party renews it.
A man is playing the guitar on a street corner.
Two children were building a sandcastle.
What is the capital of Australia?
The proof follows by induction on the number of vertices.""".splitlines()


def embeddings(states, inputs):
    sums = (states * inputs["attention_mask"][..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def in_onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its products saturate without VNNI
    return onnxruntime.InferenceSession(path, options).run(None, inputs)[0]


def in_kiln(path, inputs):
    source, target = path.with_name("in.safetensors"), path.with_name("out.safetensors")
    save_file(inputs, source)
    subprocess.run([KILN, "run", path, "-i", source, "-o", target], check=True, stdout=subprocess.DEVNULL)
    return load_file(target)["last_hidden_state"]


def main(folder):
    data, path, inputs = folder / "data.safetensors", folder / "new.onnx", encode(TESTED)
    save_file(encode(CALIBRATION), data)
    exact = embeddings(in_onnx_runtime(MODEL, inputs), inputs)

    for form, least in LEAST_COSINE.items():
        subprocess.run(
            [KILN, "quantize", MODEL, "--to", form, *["--data", data] * (form == "int8"), "-o", path], check=True
        )
        onnx.checker.check_model(path, full_check=True)
        assert path.stat().st_size < 0.27 * Path(MODEL).stat().st_size
        for run in (in_kiln, in_onnx_runtime):
            word, *sentences = (embeddings(run(path, inputs), inputs) * exact).sum(1)
            print(
                f"{form} {run.__name__}: cosines from {min(sentences):.4f}, mean {np.mean(sentences):.4f}; {word:.4f}"
            )
            assert min(sentences) >= least and word >= LEAST_FOR_ONE_WORD[form]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
