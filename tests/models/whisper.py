"""The example hears what transformers hears, in a sentence that a Piper voice speaks:  whisper.py TRANSCRIBE"""

import json
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from scipy.signal import resample_poly
from transformers import WhisperForConditionalGeneration, WhisperProcessor

NAME = "openai/whisper-tiny"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOICE_RATE, WHISPER_RATE = 22050, 16000
EXPORT = Path(__file__).parents[2] / "examples/transcribe/export.py"
PHONEMES = "ðə ɹˈuːm wʌz stˈɪl wˈɔːɹm wˌɛn ʃiː ˈoʊpənd ðə dˈoːɹ ɪnðə mˈɔːɹnɪŋ."
SENTENCE = " The room was still warm when she opened the door in the morning."


def speak():
    numbers = json.loads(Path(hf_hub_download(VOICE[0], VOICE[1] + ".json")).read_text())["phoneme_id_map"]
    ids = [numbers[symbol][0] for symbol in "^_" + "_".join(PHONEMES) + "_$"]
    feed = {"input": np.int64([ids]), "input_lengths": np.int64([len(ids)]), "scales": np.float32([0, 1, 0])}
    return onnxruntime.InferenceSession(hf_hub_download(*VOICE)).run(None, feed)[0].ravel()


def hear_with_transformers(samples):
    processor, model = WhisperProcessor.from_pretrained(NAME), WhisperForConditionalGeneration.from_pretrained(NAME)
    features = processor(samples, sampling_rate=WHISPER_RATE, return_tensors="pt").input_features
    return processor.decode(model.generate(features, language="en", task="transcribe")[0], skip_special_tokens=True)


def hear_with_kiln(folder, samples, rate, channels):
    path = f"{folder}/recording.wav"
    with wave.open(path, "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.int16(samples * 32767).repeat(channels).tobytes())
    return subprocess.run([sys.argv[1], folder, path], check=True, stdout=subprocess.PIPE, text=True).stdout.rstrip()


def main():
    spoken = speak()
    resampled = resample_poly(spoken, WHISPER_RATE, VOICE_RATE)
    heard = {"transformers": hear_with_transformers(resampled)}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, EXPORT, folder], check=True)
        heard["mono"] = hear_with_kiln(folder, resampled, WHISPER_RATE, 1)
        heard["stereo, to be resampled"] = hear_with_kiln(folder, spoken, VOICE_RATE, 2)
    assert set(heard.values()) == {SENTENCE}, heard


if __name__ == "__main__":
    main()
