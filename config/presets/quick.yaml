# Every study in minutes, on packaged data and small models. For trying things out, not for findings.
samples: true
threads: 1

ffn:
  models: [smollm2-360m]
  translation: [es]
  cloze: [es]
  lexicon: [es, fr, de]
  items: 48
  shot_sets: 2
  max_new_tokens: 6
  effect_stride: 8

capitals:
  models: [flan-t5-small]
  max_new_tokens: 16

logic:
  formulas: 35000
  longest: 8
  evaluation: 300
  checkpoint_evaluation: 100
  seeds: [0]
  training:
    epochs: 1
    batch_size: 64
    optimizer: muon
    learning_rate: 0.005
    warmup_steps: 20
    dropout: 0
    ffn_width: 256
    checkpoints: 5

translation:
  models: [flan-t5-small]
  directions: [en-fr, en-de]
  max_new_tokens: 32
  tuned: true

speech:
  models: [whisper-tiny]
  languages: [en, es]
  max_new_tokens: 24

tasks:
  example: true # gives way to any table of yours under `files`
  models: [flan-t5-small]
