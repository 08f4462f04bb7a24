# The run behind results/reference. `make reference` repeats it.
preset: laptop
run: reference-run
threads: 1
memory_gb: 4

models:
  whisper-medium: {max_items: 2}

ffn:
  models: [smollm2-135m, smollm2-360m, smollm2-1.7b, pythia-410m]
  translation: [es, fr]
  cloze: [es]
  items: 300
  max_new_tokens: 8
  tuning_items: 50
  compared_items: 50
  effect_stride: 4
  shards: 1

capitals:
  max_new_tokens: 16
  shards: 2

logic:
  templates: download
  formulas: 280000
  size_decay: 1
  evaluation: 20000
  seeds: [0, 1, 2]
  training: {cpu_bfloat16: true}

translation:
  models: [flan-t5-large]
  directions: [en-fr] # German has no parser, so it would add nothing to ΔTED
  sentences: 150
  max_new_tokens: 72
  comet: false

speech:
  models: [whisper-base, whisper-medium]
  clips: 12 # which leaves 84 of the mirror's to fit the tuned lens on
  max_new_tokens: 48
