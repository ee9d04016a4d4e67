#!/usr/bin/env bash
# Usage: settings.sh LANGUAGE_MODEL
# The example follows a setting of tokenizer.json or config.json, or refuses it by name. The models here are made up.
set -euo pipefail
program=$(realpath "$1")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

tokenizer='{"version": "1.0", "truncation": null, "padding": null, "normalizer": null, "post_processor": null,
  "added_tokens": [{"id": 4, "content": "ca", "lstrip": false, "normalized": true},
                   {"id": 5, "content": "aa", "normalized": false}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
  "decoder": {"type": "ByteLevel", "add_prefix_space": true},
  "model": {"type": "BPE", "dropout": null, "end_of_word_suffix": "", "vocab": {"a": 0, "b": 1, "c": 2, "ab": 3},
            "merges": ["a b"]}}'
config='{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "hidden_act": "silu", "rope_scaling": null,
  "rope_parameters": {"rope_type": "default"}, "use_cache": true, "num_hidden_layers": 1, "hidden_size": 4,
  "intermediate_size": 4, "num_attention_heads": 1, "vocab_size": 6}'

# refused PART OLD NEW: with that change to the files, the message holds PART.
refused() {
    echo "${tokenizer/"$2"/"$3"}" >tokenizer.json
    echo "${config/"$2"/"$3"}" >config.json
    if "$program" --model . ab 2>message || ! grep -qF -- "$1" message; then
        echo "with $3, expected \"$1\" in: $(<message)"
        exit 1
    fi
}

refused truncation '"truncation": null' '"truncation": {"max_length": 1}'
refused padding '"padding": null' '"padding": {"strategy": {"Fixed": 8}}'
refused normalizer '"normalizer": null' '"normalizer": {"type": "NFC"}'
refused TemplateProcessing '"post_processor": null' '"post_processor": {"type": "TemplateProcessing"}'
refused 'decoder of type "Metaspace"' '"decoder": {"type": "ByteLevel"' '"decoder": {"type": "Metaspace"'
refused WordPiece '"BPE"' '"WordPiece"'
refused version '"1.0"' '"2.0"'
refused model.dropout '"dropout": null' '"dropout": 0.1'
refused model.end_of_word_suffix '"end_of_word_suffix": ""' '"end_of_word_suffix": "</w>"'
refused model.not_yet_invented '"dropout": null' '"not_yet_invented": 1'
refused lstrip '"lstrip": false' '"lstrip": true'
refused add_prefix_space '"add_prefix_space": false' '"add_prefix_space": true'
refused sliding_window '"use_cache": true' '"sliding_window": 2'
refused partial_rotary_factor '"rope_type": "default"' '"partial_rotary_factor": 0.5'
refused llama3 '"default"' '"llama3"'
refused rope_scaling '"rope_scaling": null' '"rope_scaling": {"factor": 2}'
refused gelu '"silu"' '"gelu"'
refused LlamaForSequenceClassification ForCausalLM ForSequenceClassification
refused model.safetensors silu silu # the files as they are get as far as the weights

# The token that is not normalized is found first, although the other starts earlier.
[ "$("$program" --model . --tokenize abcaacab)" = "3 2 5 4 1 " ]
