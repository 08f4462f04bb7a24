# Real findings overnight on a CPU: the real datasets, subsampled, and the papers' smallest models.
# NLLB and COMET are published as pickles, so this preset needs allow_pickle=true.
ffn:
  models: [qwen2.5-1.5b]
  translation: [es, fr, de, ru, zh]
  cloze: [es]
  items: 400
  shards: 2

capitals:
  models: [flan-t5-large]
  shards: 4

logic:
  formulas: 420000
  size_decay: 0.85
  evaluation: 2000
  checkpoint_evaluation: 300
  seeds: [0]
  training:
    epochs: 1
    batch_size: 128
    optimizer: muon
    learning_rate: 0.004
    warmup_steps: 100
    dropout: 0
    ffn_width: 256
    checkpoints: 12

translation:
  models: [nllb-600m]
  directions: [en-fr, fr-en, en-nl, nl-en, en-xh, xh-en]
  sentences: 50
  max_new_tokens: 96
  comet: true
  ted: true
  tuned: true

speech:
  models: [whisper-base, whisper-small]
  clips: 20
  max_new_tokens: 64
  tuned: true
