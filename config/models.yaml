# Models known by a short name. `parameters` is in billions, and sizes each job's resources.

smollm2-135m:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
  parameters: 0.14
smollm2-360m:
  id: HuggingFaceTB/SmolLM2-360M-Instruct
  revision: a10cc1512eabd3dde888204e902eca88bddb4951
  parameters: 0.36
smollm2-1.7b:
  id: HuggingFaceTB/SmolLM2-1.7B-Instruct
  revision: 31b70e2e869a7173562077fd711b654946d38674
  parameters: 1.7
smollm3-3b:
  id: HuggingFaceTB/SmolLM3-3B
  revision: fcdab600285a1a9288ed2b08a38e2499bb9cca79
  parameters: 3.1
pythia-410m:
  id: EleutherAI/pythia-410m
  revision: 9879c9b5f8bea9051dcb0e68dff21493d67e9d4f
  parameters: 0.41
qwen2.5-1.5b: {id: Qwen/Qwen2.5-1.5B, parameters: 1.5}
qwen2.5-14b: {id: Qwen/Qwen2.5-14B, parameters: 14.8, dtype: bfloat16}
llama-3.1-8b: {id: meta-llama/Llama-3.1-8B, parameters: 8.0, dtype: bfloat16}
gemma-3-12b: {id: google/gemma-3-12b-pt, parameters: 12.2, dtype: bfloat16}

flan-t5-small:
  id: google/flan-t5-small
  revision: 0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab
  parameters: 0.08
flan-t5-base:
  id: google/flan-t5-base
  revision: 7bcac572ce56db69c1ea7c8af255c5d7c9672fc2
  parameters: 0.25
flan-t5-large:
  id: google/flan-t5-large
  revision: 0613663d0d48ea86ba8cb3d7a44f0f65dc596a2a
  parameters: 0.78
flan-t5-xl: {id: google/flan-t5-xl, parameters: 2.9}
flan-t5-xxl: {id: google/flan-t5-xxl, parameters: 11.3, dtype: bfloat16}
nllb-600m: {id: facebook/nllb-200-distilled-600M, parameters: 0.62}

whisper-tiny:
  id: openai/whisper-tiny
  revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af
  parameters: 0.04
whisper-base:
  id: openai/whisper-base
  revision: e37978b90ca9030d5170a5c07aadb050351a65bb
  parameters: 0.07
whisper-small:
  id: openai/whisper-small
  revision: 973afd24965f72e36ca33b3055d56a652f456b4d
  parameters: 0.24
whisper-medium:
  id: openai/whisper-medium
  revision: abdf7c39ab9d0397620ccaea8974cc764cd0953e
  parameters: 0.76

# Aligns words for ΔTED.
mbert: {id: google-bert/bert-base-multilingual-cased, parameters: 0.18}
