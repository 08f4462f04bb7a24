# Both papers at their own sizes, on GPUs.
# NLLB and COMET are published as pickles, so this preset needs allow_pickle=true.
device: cuda
examples: 200

ffn:
  models: [llama-3.1-8b, qwen2.5-14b, gemma-3-12b]
  translation: [es, fr, de, it, pt, ru, zh, hi]
  cloze: [es, fr, de, it, pt, ru, zh, hi]
  items: 1100
  keys: raw
  direction: raw
  stage_rule: paper
  shards: 2

capitals:
  models: [flan-t5-large, flan-t5-xl, flan-t5-xxl]
  shards: 2

logic:
  data: download
  templates: download
  formulas: 800000
  evaluation: 200000
  num_beams: 3
  seeds: [0, 1, 2]
  training:
    epochs: 128

translation:
  models: [nllb-600m]
  directions: [en-it, it-en, en-fr, fr-en, en-nl, nl-en, en-xh, xh-en, en-zu, zu-en]
  sentences: 1012
  shards: 4
  comet: true
  ted: true
  tuned: true

speech:
  models: [whisper-base, whisper-small, whisper-medium]
  clips: 100
  tuned: true
